package main

type box struct{ n int }

//go:noinline
func (b *box) grow() { b.n++ }

func main() { new(box).grow() }
