#include <filesystem>
#include <iostream>

#include "base/error.h"
#include "base/logging.h"
#include "cli/command.h"
#include "cli/command_line.h"

int main(int argc, char** argv) {
  try {
    const int status = reins::RunCommandLine({argv + 1, argv + argc});
    if (!std::cout.flush()) throw reins::Error("cannot write to standard output");
    return status;
  } catch (const reins::InputError& error) {
    reins::LogError(error.what());
    return reins::kExitBadInput;
  } catch (const std::filesystem::filesystem_error& error) {
    reins::LogError("cannot use " + error.path1().string() + ": " + error.code().message() +
                    ". Check that path, and the folders above it");
    return reins::kExitFailure;
  } catch (const std::exception& error) {
    reins::LogError(error.what());
    return reins::kExitFailure;
  }
}
