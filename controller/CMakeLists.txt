reins_library(controller
  SOURCES agent.cpp controller.cpp job_client.cpp job_runner.cpp private_cluster.cpp remote_groups.cpp worker_link.cpp
          worker_process.cpp
  USES reins_algorithms reins_proto)
