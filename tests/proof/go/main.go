// Checks a bundle's head with Go's note and tlog packages, which share no code with keelmark.
//
//	main VKEY HEAD TLOG_PROOF OLD_CHECKPOINT [CONSISTENCY_HASH...]
package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	return value
}

func hashes(encoded []string) (parsed []tlog.Hash) {
	for _, each := range encoded {
		parsed = append(parsed, must(tlog.ParseHash(each)))
	}
	return parsed
}

func open(signed string) tlog.Tree {
	trusted := note.VerifierList(must(note.NewVerifier(os.Args[1])))
	lines := strings.Split(must(note.Open([]byte(signed), trusted)).Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func main() {
	front, signed, _ := strings.Cut(os.Args[3], "\n\n")
	lines, tree, old := strings.Split(front, "\n"), open(signed), open(os.Args[4])
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[1], "index "), 10, 64))
	must(0, tlog.CheckRecord(hashes(lines[2:]), tree.N, tree.Hash, index, tlog.RecordHash([]byte(os.Args[2]))))
	must(0, tlog.CheckTree(hashes(os.Args[5:]), tree.N, tree.Hash, old.N, old.Hash))
	fmt.Println("ok", index, old.N, tree.N)
}
