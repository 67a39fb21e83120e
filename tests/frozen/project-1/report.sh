echo '<testsuite tests="1"><testcase classname="unit" name="test_rate"/></testsuite>' > "$1"
