package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goxio/goxio/messenger/monclient"
)

// A daemon takes only named arguments. This file names a command line's words, by the
// descriptions that the daemon gives of its commands. The ceph tool's reading comes
// first; only where it has none does NAME=VALUE name an argument.

type commandLine struct {
	words []string
	// dashesAreText lets a word that starts with -- be a value. Otherwise it is a mistyped flag.
	dashesAreText bool
}

func newCommandLine(words []string) commandLine {
	i := slices.Index(words, "--")
	if i >= 0 {
		words = slices.Delete(words, i, i+1)
	}
	if len(words) > 0 { // A command's name may be quoted as one word.
		words = slices.Concat(strings.Fields(words[0]), words[1:])
	}
	return commandLine{words, i >= 0}
}

type description struct {
	Sig   []parameter
	Perm  string
	Flags uint64
}

const (
	flagObsolete = 2
	flagManager  = 8 // The monitors list the command on behalf of the manager.
)

// nameLength is how many fixed words the command starts with, or 0 if words start otherwise.
func (d description) nameLength(words []string) (n int) {
	for ; n < len(d.Sig) && d.Sig[n].word != ""; n++ {
		if n == len(words) || words[n] != d.Sig[n].word {
			return 0
		}
	}
	return n
}

var errNoSuchCommand = errors.New("no such command")

func parseCommand(descriptions []byte, line commandLine) (_ monclient.Command, forManager bool, err error) {
	var known map[string]description
	if err := json.Unmarshal(descriptions, &known); err != nil {
		return monclient.Command{}, false, fmt.Errorf("the daemon's list of commands: %w", err)
	}
	// Several commands may have the longest name, and differ in their arguments.
	var matching []description
	longest := 1
	for _, id := range slices.Sorted(maps.Keys(known)) {
		switch n := known[id].nameLength(line.words); {
		case known[id].Flags&flagObsolete != 0 || n < longest:
		case n > longest:
			matching, longest = []description{known[id]}, n
		default:
			matching = append(matching, known[id])
		}
	}
	if matching == nil {
		return monclient.Command{}, false, fmt.Errorf("%s: %w", strings.Join(line.words, " "), errNoSuchCommand)
	}
	name, furthest := line.words[:longest], -1
	for _, byName := range []bool{false, true} {
		for _, d := range matching {
			b := binding{params: d.Sig[longest:], words: line.words[longest:], dashesAreText: line.dashesAreText, prefix: strings.Join(name, " ")}
			failure := b.bind(byName)
			if failure == nil {
				// A command that only reads can safely run twice.
				return monclient.Command{Prefix: b.prefix, Args: b.args, Repeatable: d.Perm == "r"}, d.Flags&flagManager != 0, nil
			}
			if progress := len(b.args) + b.named; progress >= furthest || errors.Is(err, errMeantAsName) {
				err, furthest = failure, progress
			}
		}
	}
	return monclient.Command{}, false, fmt.Errorf("%s: %w", strings.Join(name, " "), err)
}

// A binding gives words to one command's parameters.
type binding struct {
	params        []parameter
	words         []string // Those that are left.
	dashesAreText bool

	prefix string
	args   map[string]any
	named  int // Words of the form NAME=VALUE.
	// misfit is why an optional argument has passed over the first word.
	misfit error
}

func (b *binding) bind(byName bool) error {
	b.args = map[string]any{}
	if byName {
		if err := b.takeNamed(); err != nil {
			return err
		}
	}
	given := maps.Clone(b.args)
	for _, p := range b.params {
		if _, ok := given[p.Name]; ok && !p.isList() {
			continue
		}
		if err := b.fill(p); err != nil {
			return err
		}
	}
	if _, err := b.takeFlags(parameter{}); err != nil {
		return err
	}
	for _, p := range b.params {
		if p.word == "" && b.args[p.Name] == nil && !p.optional() {
			return fmt.Errorf("the argument %s is missing", p.Name)
		}
	}
	switch {
	case len(b.words) > 0 && b.misfit != nil:
		return fmt.Errorf("%q fits no argument: %w", b.words[0], b.misfit)
	case len(b.words) > 0:
		return fmt.Errorf("%q fits no argument", b.words[0])
	}
	return nil
}

var errMeantAsName = errors.New("a word names an argument")

// fill gives p the words that it takes by position.
func (b *binding) fill(p parameter) error {
	for {
		flagged, err := b.takeFlags(p)
		switch {
		case err != nil || flagged:
			return err
		case p.word != "" && (len(b.words) == 0 || b.words[0] != p.word):
			return fmt.Errorf("the word %s is missing", p.word)
		case p.word != "":
			b.prefix, b.words = b.prefix+" "+p.word, b.words[1:]
			return nil
		case len(b.words) == 0 || isFalse(p.Positional):
			return nil
		}
		word := b.words[0]
		if strings.HasPrefix(word, "--") && !b.dashesAreText && p.Type != "CephChoices" && !slices.Contains(confirmations, word) {
			return fmt.Errorf("it has no flag %s (a value that starts with -- must follow a lone --)", word)
		}
		switch err := b.set(p, word, p.Type != "CephString"); {
		case err != nil && p.optional(): // The word may be the next argument's.
			b.misfit = cmp.Or(b.misfit, err)
			return nil
		case err != nil:
			return err
		case b.misfit != nil && b.nameIn(word) >= 0:
			// As pg_num=8 does in "osd pool create", it has drifted to the first argument that takes any text.
			return errMeantAsName
		}
		if b.words, b.misfit = b.words[1:], nil; !p.isList() {
			return nil
		}
	}
}

// confirmations are values of some commands, not flags.
var confirmations = []string{"--yes-i-really-mean-it", "--yes-i-really-really-mean-it", "--yes-i-really-really-mean-it-not-faking", "--force"}

// takeFlags takes --NAME=VALUE, --NAME VALUE and a lone --SWITCH from the front of the
// words. It stops after one that fills the argument whose turn it is.
func (b *binding) takeFlags(turn parameter) (filled bool, err error) {
	for len(b.words) > 0 && !filled {
		flag, isFlag := strings.CutPrefix(b.words[0], "--")
		name, value, hasValue := strings.Cut(flag, "=")
		i := b.index(strings.ReplaceAll(name, "-", "_"))
		if !isFlag || i < 0 {
			break
		}
		p, taken := b.params[i], 1
		switch {
		case hasValue:
		case p.Type == "CephBool":
			value = "true"
		case len(b.words) == 1:
			return false, fmt.Errorf("%s needs a value", b.words[0])
		default:
			value, taken = b.words[1], 2
		}
		if err := b.set(p, value, true); err != nil {
			return false, err
		}
		b.words, b.misfit, filled = b.words[taken:], nil, turn.Name == p.Name && !p.isList()
	}
	return filled, nil
}

func (b *binding) takeNamed() error {
	var unnamed []string
	for _, word := range b.words {
		i := b.nameIn(word)
		if i < 0 {
			unnamed = append(unnamed, word)
			continue
		}
		b.named++
		_, value, _ := strings.Cut(word, "=")
		if err := b.set(b.params[i], value, b.params[i].Type != "CephString"); err != nil {
			return err
		}
	}
	b.words = unnamed
	return nil
}

// nameIn returns the index of the parameter that NAME=VALUE names, or -1.
func (b *binding) nameIn(word string) int {
	if name, _, ok := strings.Cut(word, "="); ok {
		return b.index(name)
	}
	return -1
}

func (b *binding) index(name string) int {
	return slices.IndexFunc(b.params, func(p parameter) bool { return p.word == "" && p.Name == name })
}

func (b *binding) set(p parameter, word string, splitAtCommas bool) error {
	items := []string{word}
	if p.isList() && splitAtCommas {
		items = strings.Split(word, ",")
	}
	list, _ := b.args[p.Name].([]any)
	for _, item := range items {
		value, err := p.convert(item)
		if err != nil {
			return err
		}
		list = append(list, value)
	}
	if b.args[p.Name] = list; !p.isList() {
		b.args[p.Name] = list[len(list)-1]
	}
	return nil
}
