reins_test(controller
  SOURCES cluster_test.cpp elastic_test.cpp queue_test.cpp security_test.cpp service_test.cpp
  USES reins_controller)
add_dependencies(controller_test fake_worker reins)

reins_test(driver SOURCES groups_test.cpp sharing_test.cpp USES reins_controller)
add_dependencies(driver_test fake_worker)

reins_test(monitor SOURCES monitor_test.cpp USES reins_monitor)
