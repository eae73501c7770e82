reins_test(controller
  SOURCES cluster_test.cpp groups_test.cpp queue_test.cpp security_test.cpp service_test.cpp
  USES reins_controller)
add_dependencies(controller_test fake_worker reins)

reins_test(monitor SOURCES monitor_test.cpp USES reins_monitor)
