#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "base/child_process.h"
#include "base/error.h"
#include "base/files.h"
#include "environments/code/code_environment.h"
#include "spec/config/env_config.h"
#include "tests/support/files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Optional;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;

std::vector<pid_t> ChildrenOf(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& task : fs::directory_iterator(absl::StrCat("/proc/", parent, "/task"))) {
    std::ifstream list(task.path() / "children");
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
  return children;
}

// R if it runs, T if it is stopped, and Z if it is dead.
char StateOf(pid_t process) {
  std::string number;
  std::string name;
  char state = 'Z';
  std::ifstream(absl::StrCat("/proc/", process, "/stat")) >> number >> name >> state;
  return state;
}

bool Reaches(pid_t process, char state) {
  for (int i = 0; i < 3000 && StateOf(process) != state; ++i) usleep(10000);
  return StateOf(process) == state;
}

class Code : public ::testing::Test {
 protected:
  void SetUp() override {
    const Program plain{.command = {"sh", "-c", "bwrap --unshare-all --unshare-user --ro-bind / / true"},
                        .variables = {"PATH=/usr/bin:/usr/local/bin"},
                        .descriptors = {kDevNull, kDevNull, STDERR_FILENO}};
    if (ProcessTree(plain).Wait() != 0) GTEST_SKIP() << "bubblewrap does not work on this machine";
  }

  void Start(const CodeEnvConfig& config = {}) { environment_ = MakeCodeEnvironment(config, "env.code"); }

  std::future<Feedback> Send(const std::string& reply, uint64_t id = 0, const std::string& truth = "") {
    const auto promise = std::make_shared<std::promise<Feedback>>();
    std::future<Feedback> future = promise->get_future();
    environment_->Step({.id = id, .messages = {{"assistant", reply}}, .ground_truth = truth},
                       [promise](Feedback feedback) { promise->set_value(std::move(feedback)); });
    return future;
  }

  // Whatever the code does, the conversation goes on.
  static std::string Seen(const Feedback& feedback) {
    EXPECT_EQ(feedback.failure, std::nullopt);
    EXPECT_FALSE(feedback.terminated);
    EXPECT_EQ(feedback.reward, 0);
    return feedback.observation.messages.at(0).content;
  }

  std::string Run(const std::string& code, uint64_t id = 0) {
    return Seen(Send("<code>" + code + "</code>", id).get());
  }

  std::unique_ptr<Environment> environment_;
};

TEST_F(Code, KeepsEachConversationsVariablesAndFiles) {
  Start();
  EXPECT_EQ(Run("x = 3; y = 4"), "");
  EXPECT_EQ(Run(" x + y "), "<result>7</result>");
  EXPECT_EQ(Run("\n  def f():\n    return x\n  print('é')\n  [f()]\n"), "\n\n<result>\né\n[3]\n</result>");
  EXPECT_EQ(Run("open('notes', 'w').write('abc')"), "<result>3</result>");
  EXPECT_EQ(Run("open('notes').read()"), "<result>'abc'</result>");
  EXPECT_EQ(Run("x", 1), "<result>NameError: name 'x' is not defined</result>");
  EXPECT_THAT(Run("open('notes')", 1), HasSubstr("FileNotFoundError"));
  EXPECT_EQ(Seen(Send("I use <code> tags: <code>\nx\n</code>\n").get()), "\n<result>\n3\n</result>");
  EXPECT_THAT(Run("def ("), HasSubstr("SyntaxError"));
  EXPECT_EQ(Run("len('" + std::string(1 << 20, 'a') + "')"), "<result>1048576</result>");
}

TEST_F(Code, HasTheStandardLibrary) {
  Start();
  EXPECT_THAT(Run("import dataclasses, datetime, decimal, fractions, hashlib, pickle, statistics, tempfile, time\n"
                  "@dataclasses.dataclass\n"
                  "class P: x: int\n"
                  "time.sleep(0.001)\n"
                  "with tempfile.TemporaryFile() as file: pickle.dump(P(1), file)\n"
                  "pickle.loads(pickle.dumps(P(2))), statistics.mean([fractions.Fraction(1, 3), 1])"),
              HasSubstr("(P(x=2), Fraction(2, 3))"));
}

TEST_F(Code, GradesTheReplyThatHasNoCode) {
  Start();
  EXPECT_FALSE(Send("<code>6 * 7</code>", 0, "42").get().terminated);
  const Feedback right = Send("So it is \\boxed{42}.", 0, "42").get();
  EXPECT_TRUE(right.terminated);
  EXPECT_EQ(right.reward, 1);
  EXPECT_EQ(Send("So it is \\boxed{41}.", 1, "42").get().reward, 0);
  EXPECT_EQ(Send("So it is \\boxed{}.", 2).get().reward, 0);
  EXPECT_THAT(ChildrenOf(getpid()), IsEmpty());
  EXPECT_THAT(environment_->ReviewTruths(std::vector<std::string>(2)), Optional(HasSubstr("every reward is 0")));
}

TEST_F(Code, MayEndOnAnExpression) {
  Start({.terminate_on_evaluation = true});
  EXPECT_EQ(Run("x = 6"), "");
  EXPECT_THAT(Run("x / 0"), HasSubstr("ZeroDivisionError"));
  const Feedback feedback = Send("<code>print(1); x * 7</code>", 0, "42").get();
  EXPECT_TRUE(feedback.terminated);
  EXPECT_EQ(feedback.reward, 1);
  EXPECT_EQ(Send("<code>print(42); 1</code>", 1, "42").get().reward, 0);
}

TEST_F(Code, SeesNoFileVariableOrProcessOfTheUsers) {
  const testing::TempFolder folder;
  const fs::path file = folder.path() / "secret";
  WriteFileDurably(file, "hidden");
  setenv("REINS_TEST_SECRET", "hidden", 1);
  Start();
  EXPECT_THAT(Run("open('" + file.string() + "')"), HasSubstr("FileNotFoundError"));
  EXPECT_THAT(Run("import os; os.environ"), AllOf(HasSubstr("PYTHONHASHSEED"), Not(HasSubstr("hidden"))));
  EXPECT_EQ(Run("os.getpid(), os.getppid(), os.path.exists('/proc')"), "<result>(1, 0, False)</result>");
  EXPECT_EQ(Run("[os.access(p, os.W_OK) for p in ('/', os.path.dirname(os.__file__), '.')]"),
            "<result>[False, False, True]</result>");
}

TEST_F(Code, CannotReachAListenerOnThisMachine) {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(listen(listener.get(), 1), 0);
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  Start();
  EXPECT_THAT(Run(absl::StrCat("import socket; socket.socket().connect(('127.0.0.1', ", ntohs(address.sin_port), "))")),
              HasSubstr("PermissionError"));
  EXPECT_LT(accept(listener.get(), nullptr, nullptr), 0);
  EXPECT_THAT(Run("import fcntl, termios; fcntl.ioctl(1, termios.FIONREAD, bytes(4))"), HasSubstr("Errno 25"));
  // The filter of system calls refused those. The namespace is a second guard behind it.
  const pid_t interpreter = ChildrenOf(ChildrenOf(getpid()).at(0)).at(0);
  EXPECT_NE(fs::read_symlink(absl::StrCat("/proc/", interpreter, "/ns/net")), fs::read_symlink("/proc/self/ns/net"));
}

TEST_F(Code, IsHeldToItsLimits) {
  Start({.memory_limit_mib = 64, .disk_limit_mib = 1, .max_output_bytes = 100});
  EXPECT_EQ(Run("import os, resource, threading; len(bytes(1 << 20))"), "<result>1048576</result>");
  EXPECT_THAT(Run("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"), HasSubstr("ValueError"));
  EXPECT_EQ(Run("len(bytes(100 << 20))"), "<result>MemoryError</result>");
  EXPECT_THAT(Run("os.memfd_create('more')"), HasSubstr("OSError"));
  EXPECT_THAT(Run("import mmap; mmap.mmap(-1, 4096)"), HasSubstr("PermissionError"));
  EXPECT_EQ(Run("len(mmap.mmap(-1, 4096, mmap.MAP_PRIVATE))"), "<result>4096</result>");
  EXPECT_THAT(Run("os.fork() or os._exit(0)"), HasSubstr("PermissionError"));
  EXPECT_THAT(Run("threading.Thread().start()"), HasSubstr("can't start new thread"));
  EXPECT_THAT(Run("open('big', 'wb').write(bytes(2 << 20))"), HasSubstr("No space left"));
  EXPECT_THAT(Run("print('a' + 'é' * 9999); 1 / 0"), AllOf(HasSubstr("aéé"), HasSubstr("\uFFFD\n[...]"),
                                                           HasSubstr("ZeroDivisionError"), SizeIs(::testing::Lt(150))));
  EXPECT_THAT(Run("for i in range(11000): os.mkdir(str(i))"), HasSubstr("over 10000 files"));
  EXPECT_THAT(Run("for i in range(200): print('x' * 100000)"), HasSubstr("printing too much"));
}

TEST_F(Code, ThatEndsItsInterpreterHasNoEffect) {
  Start({.timeout_seconds = 1});
  EXPECT_EQ(Run("import os; x = 1"), "");
  EXPECT_THAT(Run("x = 2; print('so far')\nwhile True: pass"), HasSubstr("so far\nStopped after 1 s"));
  for (const char* code : {"os._exit(0)", "os.abort()", "os.closerange(0, 64)"}) {
    EXPECT_THAT(Run(absl::StrCat("x = 3; ", code)), HasSubstr("Python exited"));
  }
  EXPECT_EQ(Run("exit(3)"), "<result>SystemExit: 3</result>");
  EXPECT_THAT(Run("input()"), HasSubstr("EOFError"));
  EXPECT_EQ(Run("x"), "<result>1</result>");
}

TEST_F(Code, CannotRunOnBetweenTurns) {
  Start();
  Run("import os; os.write(1, b'\\xff\\0\\xfe\\0.')\nwhile True: pass");
  const pid_t interpreter = ChildrenOf(ChildrenOf(getpid()).at(0)).at(0);
  EXPECT_TRUE(Reaches(interpreter, 'T'));
  environment_->Abandon(0);
  EXPECT_THAT(ChildrenOf(getpid()), IsEmpty());
  EXPECT_EQ(StateOf(interpreter), 'Z');
}

TEST_F(Code, AFewSandboxesServeManyConversationsInStep) {
  Start({.num_workers = 2, .max_sandboxes = 5});
  const auto turn = [&](const std::string& code) {
    std::vector<std::future<Feedback>> answers(16);
    for (size_t id = 0; id < answers.size(); ++id) {
      answers[id] = Send(absl::StrCat("<code>me = ", id, "; ", code, "</code>"), id);
    }
    std::vector<std::string> seen(answers.size());
    std::ranges::transform(answers, seen.begin(), [](auto& answer) { return Seen(answer.get()); });
    EXPECT_THAT(ChildrenOf(getpid()), SizeIs(3));
    return seen;
  };
  const std::vector<std::string> first = turn("import random; kept = me, random.random(), hash('a'); kept");
  EXPECT_THAT(first[7], HasSubstr("(7, 0."));
  EXPECT_EQ(turn("kept"), first);
}

TEST_F(Code, IdleSandboxesHoldBoundedMemory) {
  Start({.memory_limit_mib = 64, .num_workers = 1, .max_sandboxes = 4});
  for (uint64_t id = 0; id < 3; ++id) Run("x = b'a' * (35 << 20)", id);
  EXPECT_THAT(ChildrenOf(getpid()), SizeIs(1));
  EXPECT_EQ(Run("len(x) >> 20", 0), "<result>35</result>");
}

TEST_F(Code, EndsWithTheEnvironment) {
  Start({.timeout_seconds = 1000});
  Run("x = 1", 0);
  Run("x = 1", 1);
  Send("<code>while True: pass</code>", 1);
  environment_.reset();
  EXPECT_THAT(ChildrenOf(getpid()), IsEmpty());
}

TEST_F(Code, EndsWithAKilledJob) {
  Pipe ready;
  const pid_t job = fork();
  if (job == 0) {
    Start({.timeout_seconds = 1000});
    Run("x = 1");
    Send("<code>while True: pass</code>");
    ready.writer.Close();
    while (true) pause();
  }
  ready.writer.Close();
  char byte = 0;
  ASSERT_EQ(read(ready.reader.get(), &byte, 1), 0);
  const pid_t interpreter = ChildrenOf(ChildrenOf(job).at(0)).at(0);
  EXPECT_TRUE(Reaches(interpreter, 'R'));
  kill(job, SIGKILL);
  waitpid(job, nullptr, 0);
  EXPECT_TRUE(Reaches(interpreter, 'Z'));
}

TEST(CodeStart, SaysWhyItCannot) {
  const testing::TempFolder folder;
  const std::string path = getenv("PATH");
  setenv("PATH", folder.path().c_str(), 1);
  const auto start = [] { MakeCodeEnvironment({.python = "/usr/bin/python3"}, "env.code"); };
  EXPECT_THAT([] { MakeCodeEnvironment({}, "env.code"); },
              ThrowsMessage<InputError>(HasSubstr("env.code.interpreter")));
  EXPECT_THAT(start, ThrowsMessage<InputError>(AllOf(HasSubstr("cannot start bwrap"), HasSubstr("apt install"))));

  WriteFileDurably(folder.path() / "bwrap", "#!/bin/sh\necho 'bwrap: no namespace for you' >&2; exit 1\n");
  fs::permissions(folder.path() / "bwrap", fs::perms::owner_all);
  EXPECT_THAT(start, ThrowsMessage<InputError>(HasSubstr("no namespace for you")));
  setenv("PATH", path.c_str(), 1);
}

}  // namespace
}  // namespace reins
