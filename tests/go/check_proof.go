// Checks a file from `vpnw prove` with Go's sumdb packages alone, and prints each proven entry.
//
// Usage: check_proof VERIFIER_KEY < PROOF
package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// The salt and the entry's number precede the event in a leaf.
const frontBytes = 24

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func check(proof string, verifier note.Verifier) string {
	front, checkpoint, _ := strings.Cut(proof, "\n\n")
	head := strings.Split(must(note.Open([]byte(checkpoint), note.VerifierList(verifier))).Text, "\n")
	if head[0] != verifier.Name() {
		log.Fatalf("the origin %s is not the key's name", head[0])
	}
	size, root := must(strconv.ParseInt(head[1], 10, 64)), must(tlog.ParseHash(head[2]))

	lines := strings.Split(front, "\n")
	leaf := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[0], "extra ")))
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[1], "index "), 10, 64))
	var hashes tlog.RecordProof
	for _, line := range lines[2:] {
		hashes = append(hashes, must(tlog.ParseHash(line)))
	}
	if err := tlog.CheckRecord(hashes, size, root, index, tlog.RecordHash(leaf)); err != nil {
		log.Fatal(err)
	}
	return string(leaf[frontBytes:])
}

func main() {
	verifier := must(note.NewVerifier(os.Args[1]))
	for _, proof := range strings.Split(string(must(io.ReadAll(os.Stdin))), "c2sp.org/tlog-proof@v1\n")[1:] {
		fmt.Println(check(proof, verifier))
	}
}
