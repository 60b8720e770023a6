package main

// __attribute__((noinline, visibility("hidden"))) int in_c(int n) { return n + 1; }
import "C"

func init() { C.in_c(1) }
