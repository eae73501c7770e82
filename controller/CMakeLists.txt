reins_library(job_words SOURCES job_words.cpp USES reins_proto)

add_subdirectory(monitor)

reins_library(controller
  SOURCES
    private_cluster.cpp
    agent/agent.cpp
    agent/child_process.cpp
    agent/devices.cpp
    agent/local_attempt.cpp
    agent/node_address.cpp
    client/controller_channel.cpp
    client/credentials.cpp
    client/job_client.cpp
    driver/batch_split.cpp
    driver/dealer.cpp
    driver/driver.cpp
    driver/remote_groups.cpp
    driver/remote_team.cpp
    driver/remote_training.cpp
    driver/replica_pool.cpp
    driver/roster.cpp
    driver/separate_generation.cpp
    driver/watchdog.cpp
    driver/worker_link.cpp
    service/attempt.cpp
    service/controller.cpp
    service/controller_scheduling.cpp
    service/controller_server.cpp
    service/controller_view.cpp
    service/generators.cpp
    service/job_life.cpp
    service/job_size.cpp
    service/job_store.cpp
    service/node_table.cpp
    service/parts.cpp
    service/queue.cpp
    service/state_folder.cpp
  USES reins_algorithms reins_job_words reins_proto SQLiteCpp grpc++_reflection)
