#include "engine/training/head.h"

#include "engine/parallel/row_share.h"

namespace reins {
namespace {

// For a reading of each rank's own tokens, as if it were of all.
Reading OverAll(const RowShare& share, const Reading& own, const std::function<Tensor(const Tensor&)>& finish) {
  return {share.Gather(own.outputs.t()).t(), [share, backward = own.backward, finish](const Tensor& d_outputs) {
            return finish(backward(share.Take(d_outputs.t()).t()));
          }};
}

Reading AsReading(const TargetLogProbs& found) {
  return {found.log_probs.expand({2, -1}),
          [backward = found.backward](const Tensor& d_outputs) { return backward(d_outputs.sum(0)); }};
}

Reading ReadLogits(const Decoder& decoder, const Readout& readout, const LogitChunk& chunk) {
  const Group& tensor = decoder.mesh().tensor;
  if (tensor.alone() || decoder.shape().scalar_head) return readout.read(chunk);
  if (readout.read_slice) return readout.read_slice(chunk, tensor, decoder.FirstToken());
  const RowShare share(tensor, chunk.logits.size(0));
  const Reading own = readout.read({chunk.kernels, chunk.compute, share.ToOwnRows(chunk.logits, decoder.whole_vocab()),
                                    share.Take(chunk.targets), share.Take(chunk.teacher)});
  return OverAll(share, own, [share](const Tensor& d_logits) { return share.ToOwnColumns(d_logits); });
}

}  // namespace

Reading ReadHead(const Decoder& decoder, const Readout& readout, const Tensor& hidden, const Tensor& targets,
                 const Tensor& teacher, DropoutKey dropout, bool for_backward) {
  const RowShare share(decoder.mesh().context, hidden.size(0));
  const Tensor own = share.Take(hidden);
  const Tensor own_targets = share.Take(targets);
  const std::optional<TargetLogProbs> direct =
      readout.inverse_temperature ? decoder.LogProbs(own, {own_targets, *readout.inverse_temperature, for_backward})
                                  : std::nullopt;
  const Reading reading = direct ? AsReading(*direct)
                                 : ReadLogits(decoder, readout,
                                              {decoder.kernels(), hidden.scalar_type(), decoder.Logits(own, dropout),
                                               own_targets, share.Take(teacher)});
  return OverAll(share, reading, [&decoder, share, own, dropout](const Tensor& d_logits) {
    return share.Gather(decoder.LogitsBackward(own, d_logits, dropout));
  });
}

}  // namespace reins
