#include "engine/generation/decode_runner.h"

#include <bit>
#include <cstring>

#include "engine/parallel/row_share.h"
#include "engine/vision/image_rows.h"
#include "spec/packing.h"

namespace reins {
namespace {

// The device writes the first two, and the host the rest. A wider value takes several columns' room.
enum Column : uint8_t {
  kDrawn,
  kLogProb,
  kGiven,
  kSource,  // Where the row's input token is, as an index into the columns above.
  kPosition,
  kSlot,
  kUniform,
  kSampling = kUniform + (sizeof(double) / sizeof(int32_t)),
  kColumns = kSampling + SamplingRow::kFloats,
};

// Up to 128 rows a step is bound by reading the weights, so padding is free; above, it wastes an eighth at most.
int64_t GraphRows(int64_t rows) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  return rows <= 32 ? std::max<int64_t>(power, 8) : RoundUp(rows, std::max<int64_t>(power / 16, 32));
}

}  // namespace

DecodeRunner::DecodeRunner(Device& device, const Decoder& decoder, const KvCache& cache, const MemoryPlan& plan)
    : device_(device),
      decoder_(decoder),
      cache_(cache),
      plan_(plan),
      capacity_(GraphRows(plan.decode_rows)),
      attention_(decoder.kernels().AttendOverCache(decoder.shape(), capacity_, plan.cache_pages, device.Torch())),
      columns_(at::zeros({kColumns, capacity_}, at::device(device.Torch()).dtype(at::kInt))) {
  if (!decoder.kernels().Capturable()) return;
  UploadRows({});
  attention_->Prepare({});
  for (int64_t rows = capacity_; rows > 0; --rows) {
    if (GraphRows(rows) == rows) graphs_[rows] = device.Capture([this, rows] { Decode(rows); });
  }
}

DecodeRunner::Draws DecodeRunner::Launch(const DecodeStep& step) {
  RunPrefill(step.prefill);
  UploadRows(step.rows);
  attention_->Prepare(step.context);
  if (graphs_.empty()) {
    Decode(std::ssize(step.rows));
  } else {
    graphs_.at(GraphRows(std::ssize(step.rows)))();
  }
  const Tensor host = HostBuffer({kGiven, capacity_}, at::kInt, device_.Torch());
  host.copy_(columns_.slice(0, 0, kGiven), /*non_blocking=*/true);
  return {device_.Mark(), host};
}

void DecodeRunner::RunPrefill(const Prefill& prefill) const {
  const at::Device device = device_.Torch();
  const std::vector<Forest> forests = PackForests(prefill.batch, plan_.micro_batch_tokens);
  ImageRows images(decoder_.tower(), prefill.batch, forests, Group(), plan_.image_tiles, std::nullopt);
  for (const Forest& forest : forests) {
    std::vector<int32_t> slots(forest.Rows(), kNoSlot);
    const auto place = [&](const Segment& segment, const std::vector<int32_t>& pages) {
      if (pages.empty()) return;
      for (int32_t row = 0; row < segment.rows; ++row) slots[segment.begin + row] = SlotOf(pages.data(), row);
    };
    for (const Tree& tree : forest.trees) {
      place(tree.trunk, prefill.prompt_pages[tree.trunk.source]);
      for (const Segment& branch : tree.branches) place(branch, prefill.sample_pages[branch.source]);
    }
    const auto attention = decoder_.kernels().AttendOver(forest, decoder_.shape(), device);
    const Tensor embeddings = decoder_.Embed(Upload(forest.tokens, device));
    images.Fill(forest, embeddings);
    decoder_.Forward(embeddings, {Upload(forest.positions, device), *attention, &cache_, Upload(slots, device)});
  }
}

void DecodeRunner::UploadRows(const std::vector<DecodeRow>& rows) const {
  std::vector<int32_t> host((kColumns - kGiven) * capacity_);
  for (int64_t i = 0; i < capacity_; ++i) {
    const auto set = [&](Column column, const auto& value) {
      auto* const values = reinterpret_cast<std::byte*>(&host[(column - kGiven) * capacity_]);
      std::memcpy(values + (i * sizeof(value)), &value, sizeof(value));
    };
    const DecodeRow row = i < std::ssize(rows) ? rows[i] : DecodeRow{};
    const bool given = row.previous_row == DecodeRow::kNoRow;
    set(kGiven, row.token);
    set(kSource, static_cast<int32_t>(given ? (kGiven * capacity_) + i : (kDrawn * capacity_) + row.previous_row));
    set(kPosition, row.position);
    set(kSlot, row.slot);
    set(kUniform, row.uniform);
    set(kSampling, SamplingRow(row.sampling));
  }
  UploadInto(host, columns_.slice(0, kGiven).flatten());
}

void DecodeRunner::Decode(int64_t rows) const {
  const Tensor all = columns_.flatten();
  const auto column = [&](Column first, int64_t width = 1) { return all.narrow(0, first * capacity_, rows * width); };
  const Tensor embeddings = decoder_.Embed(all.index_select(0, column(kSource)));
  const Tensor hidden = decoder_.Forward(embeddings, {column(kPosition), *attention_, &cache_, column(kSlot)});
  const Tensor sampling = column(kSampling, SamplingRow::kFloats).view(at::kFloat).view({rows, -1});
  const Tensor uniforms = column(kUniform, 2).view(at::kDouble);
  const Group& tensor = decoder_.mesh().tensor;
  if (tensor.alone()) {
    decoder_.kernels().Sample(decoder_.Logits(hidden), sampling, uniforms, column(kDrawn),
                              column(kLogProb).view(at::kFloat));
    return;
  }
  // Each rank draws for some of the rows, from their whole logits. Rows of padding are given the first one's sampling.
  const RowShare share(tensor, rows);
  const Tensor own = share.Take(at::arange(rows, all.options()));
  const Tensor draws = all.new_empty({2, share.own_rows()});
  decoder_.kernels().Sample(share.ToOwnRows(decoder_.Logits(hidden), decoder_.whole_vocab()),
                            sampling.index_select(0, own), uniforms.index_select(0, own), draws[0],
                            draws[1].view(at::kFloat));
  columns_.slice(0, kDrawn, kGiven).narrow(1, 0, rows).copy_(share.Gather(draws.t()).t());
}

}  // namespace reins
