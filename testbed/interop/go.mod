module lameduck/testbed/interop

go 1.24
