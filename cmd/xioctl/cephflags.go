package main

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// cephFlagsFirst lets our flags stand anywhere among a Ceph command's words, which have
// flags of their own. It moves ours ahead, and puts "--" between them and the words.
func cephFlagsFirst(app *kong.Application, args []string) []string {
	i := slices.IndexFunc(app.Children, func(n *kong.Node) bool { return n.Name == "ceph" })
	if len(args) == 0 || args[0] != "ceph" {
		return args
	}
	known := slices.Concat(app.Flags, app.Children[i].Flags)
	flags, words := []string{"ceph"}, []string{"--"}
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		flag, value, hasValue := matchFlag(known, rest[0])
		switch {
		case rest[0] == "--":
			return slices.Concat(flags, words, rest)
		case rest[0] == "injectargs" && slices.Contains(words, "tell") && !slices.Contains(rest, "--"):
			return slices.Concat(flags, words, []string{"--"}, rest) // The options that follow are the daemon's.
		case flag == nil:
			words = append(words, rest[0])
		case hasValue:
			flags = append(flags, "--"+flag.Name+"="+value)
		case flag.IsBool():
			flags = append(flags, "--"+flag.Name)
		case len(rest) == 1:
			return append(flags, "--"+flag.Name) // The parser says what is missing.
		default:
			rest = rest[1:]
			flags = append(flags, "--"+flag.Name+"="+rest[0])
		}
	}
	return append(flags, words...)
}

func matchFlag(known []*kong.Flag, word string) (_ *kong.Flag, value string, hasValue bool) {
	name, value, hasValue := strings.Cut(word, "=")
	for _, flag := range known {
		if long, ok := strings.CutPrefix(name, "--"); ok && (long == flag.Name || slices.Contains(flag.Aliases, long)) {
			return flag, value, hasValue
		}
		if attached, ok := strings.CutPrefix(word, "-"+string(flag.Short)); ok && flag.Short != 0 && (attached == "" || !flag.IsBool()) {
			return flag, strings.TrimPrefix(attached, "="), attached != ""
		}
	}
	return nil, "", false
}

// rawWords keep their bytes. The parser would pass plain strings through JSON, which
// replaces what is not UTF-8.
type rawWords []string

func (w *rawWords) Decode(ctx *kong.DecodeContext) error {
	for _, token := range ctx.Scan.PopWhile(kong.Token.IsValue) {
		*w = append(*w, token.String())
	}
	return nil
}
