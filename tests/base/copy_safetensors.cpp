// copy_safetensors FROM TO SHARD_BYTES reads a model's weights and writes them again, for the parity tests.

#include <string>

#include "base/error.h"
#include "base/safetensors.h"

int main(int argc, char** argv) {
  REINS_CHECK(argc == 4);
  const auto reader = reins::SafetensorsReader::OpenModel(argv[1]);
  std::vector<reins::TensorHeader> headers;
  for (const auto& [name, tensor] : reader.tensors()) headers.push_back(tensor.header);
  reins::WriteModelSafetensors(
      argv[2], headers, [&](size_t i) { return reader.tensors().at(headers[i].name).bytes; }, std::stoll(argv[3]));
}
