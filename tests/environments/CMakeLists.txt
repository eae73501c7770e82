reins_test(environments SOURCES math_test.cpp USES reins_environments)
