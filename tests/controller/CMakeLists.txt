reins_test(controller SOURCES controller_test.cpp USES reins_controller)
add_dependencies(controller_test fake_worker)
reins_test(monitor SOURCES monitor_test.cpp USES reins_monitor)
