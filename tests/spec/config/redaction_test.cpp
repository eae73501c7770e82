#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "spec/config/job_config.h"
#include "spec/config/recipe.h"
#include "tests/support/refusal.h"

namespace reins {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using testing::Refusal;

constexpr const char* kRecipe = "grpo: {}\npolicy: {model_name: m}\ndata: {train: {dataset_name: arithmetic}}\n";

// Every secret here holds this.
constexpr const char* kMark = "s3cr3t";

class Redaction : public ::testing::Test {
 protected:
  Redaction() {
    setenv("REINS_TEST_TOKEN", "s3cr3t7", 1);
    setenv("REINS_TEST_API_KEY", "a-long-s3cr3t-of-many-letters", 1);
  }
  ~Redaction() override {
    unsetenv("REINS_TEST_TOKEN");
    unsetenv("REINS_TEST_API_KEY");
  }
};

TEST(SecretNames, AreThoseOfCredentialsOnly) {
  for (const char* name : {"HF_TOKEN", "token", "api_key", "X-Api-Key", "apiKey", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD",
                           "client_secret", "use_auth_token", "Authorization", "MYSQL_PWD"}) {
    EXPECT_TRUE(IsSecretName(name)) << name;
  }
  for (const char* name : {"", "eos_token", "PAD_TOKEN", "add_bos_token", "max_new_tokens", "HF_TOKEN_PATH",
                           "tokenizer", "input_key", "key", "PWD", "http_refit_api_key_env_var"}) {
    EXPECT_FALSE(IsSecretName(name)) << name;
  }
}

TEST(SecretMask, HidesValuesAndWhatIsSecretByItsForm) {
  const SecretMask mask({"HF_TOKEN=hf_abcdef\n", "HTTPS_PROXY=http://me:pr0xy-pass@proxy:3128", "USE_TOKEN=1"});
  const std::vector<std::pair<const char*, const char*>> cases{
      {"1 hf_abcdef pr0xy-pass", "1 <hidden> <hidden>"},
      {"at http://a:b@h:1/x, then db+x://c:d@e@f/g", "at http://a:<hidden>@h:1/x, then db+x://c:<hidden>@f/g"},
      {"https://a:b/c#d@h/x", "https://a:<hidden>@h/x"},
      {"api_key:x, HF_TOKEN: not set", "api_key:<hidden> HF_TOKEN: not set"},
      {"https://abc@h", "https://<hidden>@h"},
      {"http://h/?a=1&access_token=x&sig=y", "http://h/?a=1&access_token=<hidden>&sig=<hidden>"},
      {"A_TOKEN='x' run --api-key=y", "A_TOKEN='<hidden>' run --api-key=<hidden>"},
  };
  for (const auto& [text, shown] : cases) {
    EXPECT_EQ(mask.Apply(text), shown);
    EXPECT_EQ(mask.Apply(shown), shown);
  }
  for (const char* text :
       {"http://h:80/a@b", "http://[::1]:80/a@b", "abfss://box@account/x", "token=f(x)", "=", "://"}) {
    EXPECT_EQ(mask.Apply(text), text);
  }
}

TEST_F(Redaction, NoSecretIsSavedShownOrSentWithoutNeed) {
  for (const std::vector<std::string>& overrides : std::vector<std::vector<std::string>>{
           {"policy.dtensor_cfg.env_vars={HF_TOKEN:s3cr3t}"},
           {"policy.dtensor_cfg.env_vars={OTHER:'x ${oc.env:REINS_TEST_TOKEN}'}"},
           {"policy.dtensor_cfg.env_vars={OTHER:'${oc.env:REINS_UNSET_TOKEN,s3cr3t}'}"},
           {"logger.wandb={api_key:s3cr3t,name:'${.notes}',notes:'of ${.api_key}'}"},
           {"logger.wandb={api_key:my-own-long-s3cr3t,notes:a copy of my-own-long-s3cr3t}"},
           {"logger.wandb.notes=pasted a-long-s3cr3t-of-many-letters"},
           {"logger.swanlab={secrets:{a:[s3cr3t]}}"},
           {"logger.mlflow.tracking_uri=https://me:s3cr3t@host/"},
           {"policy.tokenizer.chat_template_kwargs={a:1}", "logger.wandb_enabled=true", "logger.wandb.token=s3cr3t"},
       }) {
    const JobConfig job = ParseJobConfig(kRecipe, overrides);
    const std::string shown = config::Recipe::Parse(kRecipe, overrides).shown().dump();
    for (const std::string& text : {job.resolved_yaml, job.resolved_json, shown}) {
      EXPECT_THAT(text, AllOf(HasSubstr("<hidden>"), Not(HasSubstr(kMark)))) << overrides[0];
    }
    EXPECT_EQ(ParseJobConfig(job.resolved_yaml).resolved_yaml, job.resolved_yaml);
  }
}

TEST_F(Redaction, TheJobGetsTheSecretsThatItNeedsAndStillSavesNone) {
  const JobConfig job = ParseJobConfig(
      kRecipe, {"logger.mlflow_enabled=true", "logger.mlflow.tracking_uri='http://h/${oc.env:REINS_TEST_TOKEN}/\\${x}'",
                "logger.wandb_enabled=true", "logger.wandb.settings.api_key=s3cr3t"});
  unsetenv("REINS_TEST_TOKEN");
  const JobConfig received = ParseJobConfig(job.resolved_json);
  EXPECT_EQ(received.logger.mlflow, R"({"tracking_uri":"http://h/s3cr3t7/${x}"})");
  EXPECT_EQ(received.logger.wandb, R"({"settings":{"api_key":"s3cr3t"}})");
  EXPECT_THAT(received.resolved_yaml, Not(HasSubstr(kMark)));
  EXPECT_EQ(received.resolved_yaml, job.resolved_yaml);
  EXPECT_EQ(received.resolved_json, job.resolved_json);
}

TEST_F(Redaction, WhatDescribesTheModelStays) {
  const JobConfig job =
      ParseJobConfig(kRecipe, {"policy.tokenizer.chat_template_kwargs={eos_token:'</s>',think_token:'<think>'}",
                               "policy.tokenizer.chat_template='{% set A_TOKEN=1 %}{{ a }}'",
                               "policy.hf_config_overrides={begin_token:7}", "logger.wandb.password=arithmetic"});
  const JobConfig saved = ParseJobConfig(job.resolved_yaml);
  EXPECT_EQ(saved.policy.tokenizer.chat_template_kwargs, R"({"eos_token":"</s>","think_token":"<think>"})");
  EXPECT_EQ(saved.policy.tokenizer.chat_template, "{% set A_TOKEN=1 %}{{ a }}");
  EXPECT_EQ(saved.policy.hf_config_overrides, R"({"begin_token":7})");
}

TEST_F(Redaction, ErrorsShowNoSecret) {
  const std::string recipe = std::string(kRecipe) + "logger: {wandb: {api_key: s3cr3t, name: '${.api_key}'}}\n";
  for (const char* mistake : {
           "grpo.max_num_steps=${oc.env:REINS_TEST_TOKEN}",
           "grpo.max_num_steps=${mul:2,${logger.wandb.api_key}}",
           "grpo.max_num_steps=${grpo.${oc.env:REINS_TEST_TOKEN}}",
           "grpo.max_num_steps={HF_TOKEN:s3cr3t}",
           "cluster=${logger.wandb.api_key}",
           "cluster.num_nodes=${logger.wandb.name}",
           "cluster.device=https://me:s3cr3t@host",
           "+logger.wandb.api_key=x",
           "~logger.wandb.api_key=s3cr3t2",
           "~logger.wandb.name=x",
           "logger.wandb.api_key=s3cr3t,2",
           "logger.wandb={api_key:s3cr3t",
           "logger.mlflow.tracking_uri=http://me:s3cr3t@host,",
       }) {
    EXPECT_THAT(Refusal([&] { ParseJobConfig(recipe, {mistake}); }),
                AllOf(HasSubstr("<hidden>"), Not(HasSubstr(kMark))))
        << mistake;
  }
  for (const char* text : {"a:\n  api_key: s3cr3t\n b: 1\n", "a:\n  api_key:\n    s3cr3t\n b: 1\n",
                           "a: {password: s3cr3t]\n", "HF_TOKEN=s3cr3t\n"}) {
    EXPECT_THAT(Refusal([&] { ParseJobConfig(text); }), AllOf(HasSubstr("<hidden>"), Not(HasSubstr(kMark)))) << text;
  }
}

TEST(Trackers, AreReadOnlyIfEnabled) {
  const std::string recipe = std::string(kRecipe) +
                             "logger: {wandb: {project: p, name: 7, entity: '', tags: [a, 1], resume: allow, "
                             "log_nemo_gym_full_result_tables: false}, mlflow: {run_name: r}}";
  const JobConfig off = ParseJobConfig(recipe);
  EXPECT_FALSE(off.logger.wandb || off.logger.mlflow);
  EXPECT_THAT(off.keys_without_effect, ::testing::ElementsAre("logger.wandb", "logger.mlflow"));

  const JobConfig on = ParseJobConfig(recipe, {"logger.wandb_enabled=true", "logger.mlflow_enabled=true"});
  EXPECT_EQ(on.logger.wandb, R"({"project":"p","name":"7","tags":["a","1"],"resume":"allow"})");
  EXPECT_EQ(on.logger.mlflow, R"({"run_name":"r"})");
  EXPECT_THAT(on.keys_without_effect, ::testing::ElementsAre("logger.wandb.log_nemo_gym_full_result_tables"));

  const JobConfig bare = ParseJobConfig(kRecipe, {"logger.wandb_enabled=true"});
  EXPECT_EQ(bare.logger.wandb, "{}");
  EXPECT_THAT(bare.keys_without_effect, IsEmpty());
  EXPECT_THAT(Refusal([&] { ParseJobConfig(recipe, {"logger.wandb.projet=p"}); }),
              HasSubstr("the nearest is logger.wandb.project"));
}

}  // namespace
}  // namespace reins
