// The chains of chains.c, on a goroutine. chains.h says how to run it.
package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand"
	"os"
	"strconv"
	"syscall"
	"time"
)

var sink uint64

func cpuNs() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// A leaf like this has no frame of its own, so frame pointers alone would skip its caller.
//
//go:noinline
func spin(n uint64) uint64 {
	state := n | 1
	for ; n > 0; n-- {
		state ^= state << 13
		state ^= state >> 7
		state ^= state << 17
	}
	return state
}

type heavy struct{ weight uint64 }

//go:noinline
func (h *heavy) inner(n uint64) uint64 { return spin(h.weight*n) + 1 }

//go:noinline
func (h *heavy) run(n uint64) uint64 { return h.inner(n) + 2 }

//go:noinline
func mediumInner(n uint64) uint64 { return spin(3*n) + 3 }

//go:noinline
func medium(n uint64) uint64 { return mediumInner(n) + 4 }

//go:noinline
func light(n uint64) uint64 { return spin(n) + 5 }

//go:noinline
func mix() {
	n := 50000 + rand.Uint64()%100000
	sink = (&heavy{6}).run(n) + medium(n) + light(n)
}

func main() {
	seconds := 0.0
	if len(os.Args) > 1 {
		seconds, _ = strconv.ParseFloat(os.Args[1], 64)
	}
	fmt.Println("ready")
	input := bufio.NewReader(os.Stdin)
	input.ReadString('\n')
	start, startCpuNs := time.Now(), cpuNs()
	done := make(chan bool)
	go func() {
		for seconds == 0 || float64(cpuNs()-startCpuNs) < seconds*1e9 {
			mix()
		}
		close(done)
	}()
	<-done
	fmt.Printf("done cpu_ns=%d elapsed_ns=%d\n", cpuNs()-startCpuNs, time.Since(start).Nanoseconds())
	io.Copy(io.Discard, input)
}
