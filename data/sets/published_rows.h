#pragma once

// The published sets whose rows need more than the names of their fields: see docs/reference/data-formats.md.
// These throw InputError, with the file, line and field.

#include <vector>

#include "data/sets/row_reader.h"

namespace reins {

// Adds none for a proof, or a problem that is marked as faulty.
void ReadNuminaMathRow(const RowReader& reader, std::vector<NewRow>& rows);
// Adds one for each path through an OpenAssistant tree, as far as its last reply.
void ReadMessageTree(const RowReader& reader, std::vector<NewRow>& rows);

NewRow ReadSquadRow(const RowReader& reader);
NewRow ReadHelpSteer3Row(const RowReader& reader);

NewRow ReadClevrRow(const RowReader& reader);
NewRow ReadGeometry3kRow(const RowReader& reader);
NewRow ReadRefCocoRow(const RowReader& reader);

NewRow ReadMmluRow(const RowReader& reader);
NewRow ReadMmluProRow(const RowReader& reader);
NewRow ReadGpqaRow(const RowReader& reader);

}  // namespace reins
