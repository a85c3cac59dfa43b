// Proves an entry from a witness's tiles, with Go's note and tlog packages, which share no code with keelmark.
//
//	main URL VKEY POSITION ENTRY
package main

import (
	"fmt"
	"io"
	"net/http"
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

func get(path string) []byte {
	return must(io.ReadAll(must(http.Get(os.Args[1] + "/" + path)).Body))
}

type server struct{}

func (server) Height() int                     { return 8 }
func (server) SaveTiles([]tlog.Tile, [][]byte) {}
func (server) ReadTiles(tiles []tlog.Tile) (data [][]byte, err error) {
	for _, tile := range tiles {
		data = append(data, get(strings.Replace(tile.Path(), "tile/8/", "tile/", 1)))
	}
	return data, nil
}

func main() {
	trusted := note.VerifierList(must(note.NewVerifier(os.Args[2])))
	lines := strings.Split(must(note.Open(get("checkpoint"), trusted)).Text, "\n")
	tree := tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
	position := must(strconv.ParseInt(os.Args[3], 10, 64))
	proof := must(tlog.ProveRecord(tree.N, position, tlog.TileHashReader(tree, server{})))
	must(0, tlog.CheckRecord(proof, tree.N, tree.Hash, position, tlog.RecordHash([]byte(os.Args[4]))))
	fmt.Println("ok", tree.N)
}
