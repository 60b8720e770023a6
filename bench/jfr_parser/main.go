// Writes one profile of a JFR recording as collapsed text with Grafana's jfr-parser, doing the
// same job as "stoker convert": names normalised, stacks merged, lines sorted.
//
// Usage: jfr_parser FILE cpu|wall|alloc
package main

import (
	"bufio"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/grafana/jfr-parser/parser"
	"github.com/grafana/jfr-parser/parser/types"
)

// A profile names each method and each stack once in a chunk.
type profile struct {
	parser  *parser.Parser
	sums    map[string]*uint64
	chunk   parser.ChunkHeader
	stacks  map[types.StackTraceRef]*uint64
	methods map[types.MethodRef]string
	line    []byte
}

func (p *profile) methodName(ref types.MethodRef) string {
	name, known := p.methods[ref]
	if known {
		return name
	}
	name = "[unknown]"
	if method := p.parser.GetMethod(ref); method != nil {
		name = p.parser.GetSymbolString(method.Name)
		if class := p.parser.GetClass(method.Type); class != nil {
			name = p.parser.GetSymbolString(class.Name) + "." + name
		}
	}
	p.methods[ref] = name
	return name
}

func (p *profile) sumFor(trace *types.StackTrace) *uint64 {
	p.line = p.line[:0]
	if trace == nil || len(trace.Frames) == 0 {
		p.line = append(p.line, "[no_stack];"...)
	} else {
		for i := len(trace.Frames) - 1; i >= 0; i-- {
			p.line = append(append(p.line, p.methodName(trace.Frames[i].Method)...), ';')
		}
	}
	p.line[len(p.line)-1] = ' '
	sum := p.sums[string(p.line)]
	if sum == nil {
		sum = new(uint64)
		p.sums[string(p.line)] = sum
	}
	return sum
}

func (p *profile) add(ref types.StackTraceRef, value uint64) {
	if chunk := p.parser.ChunkHeader(); chunk != p.chunk {
		p.chunk = chunk
		clear(p.stacks)
		clear(p.methods)
	}
	sum := p.stacks[ref]
	if sum == nil {
		sum = p.sumFor(p.parser.GetStacktrace(ref))
		p.stacks[ref] = sum
	}
	*sum += value
}

func (p *profile) read(kind string) error {
	jfr := p.parser
	alloc, wall := kind == "alloc", kind == "wall"
	for {
		event, err := jfr.ParseEvent()
		switch {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case alloc && event == jfr.TypeMap.T_ALLOC_IN_NEW_TLAB:
			e := &jfr.ObjectAllocationInNewTLAB
			p.add(e.StackTrace, e.TlabSize)
		case alloc && event == jfr.TypeMap.T_ALLOC_OUTSIDE_TLAB:
			e := &jfr.ObjectAllocationOutsideTLAB
			p.add(e.StackTrace, e.AllocationSize)
		case wall && event == jfr.TypeMap.T_WALL_CLOCK_SAMPLE:
			p.add(jfr.WallClockSample.StackTrace, uint64(jfr.WallClockSample.Samples))
		case !alloc && event == jfr.TypeMap.T_EXECUTION_SAMPLE:
			state := jfr.GetThreadState(jfr.ExecutionSample.State)
			if !wall || (state != nil && state.Name != "STATE_DEFAULT") {
				p.add(jfr.ExecutionSample.StackTrace, 1)
			}
		}
	}
}

func (p *profile) write(to io.Writer) error {
	out := bufio.NewWriterSize(to, 128<<10)
	for _, stack := range slices.Sorted(maps.Keys(p.sums)) {
		out.WriteString(stack)
		out.Write(append(strconv.AppendUint(out.AvailableBuffer(), *p.sums[stack], 10), '\n'))
	}
	return out.Flush()
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: jfr_parser FILE cpu|wall|alloc")
	}
	data, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	p := profile{
		parser:  parser.NewParser(data, parser.Options{SymbolProcessor: parser.ProcessSymbols}),
		sums:    map[string]*uint64{},
		stacks:  map[types.StackTraceRef]*uint64{},
		methods: map[types.MethodRef]string{},
	}
	if err := p.read(os.Args[2]); err != nil {
		log.Fatal(err)
	}
	if err := p.write(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
