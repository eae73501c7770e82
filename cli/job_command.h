#pragma once

// What the commands that call a controller share.

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "cli/command.h"
#include "controller/client/job_client.h"

namespace reins {

// `others`, and then --credentials, which the next two read.
std::vector<Parameter> ClientParameters(std::vector<Parameter> others = {});
std::filesystem::path CredentialsOf(const Arguments& arguments);
JobClient Connect(const Arguments& arguments);

// The same after ID, which JobIdOf reads.
std::vector<Parameter> JobParameters(std::vector<Parameter> others = {});
uint64_t JobIdOf(const Arguments& arguments);

// To standard output, in ASCII.
void PrintJson(const Json& json);

// "12/100", or "-" until the job has read its data.
std::string StepsOf(const proto::Job& job);

// Says on standard error where the job is: why it waits, where it runs, or how it ended and what to do next.
void Announce(const proto::Job& job);

// Announces a job that has ended, and gives the exit status of a command that waited for it.
int Conclude(const proto::Job& job);

// Copies the job's log, after that many lines, to standard error until it ends. Then concludes.
int WatchToTheEnd(const JobClient& client, uint64_t job, int64_t lines_to_skip = 0);

}  // namespace reins
