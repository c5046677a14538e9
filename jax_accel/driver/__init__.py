"""`minimize`: inputs, the loop, the test for success, and derivatives of the answer."""
