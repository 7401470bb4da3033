package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/monclient"
)

// A monitor takes only named arguments. This file names a command line's words,
// by the descriptions that the monitor gives of its commands.

type description struct {
	Sig   []parameter
	Perm  string
	Flags uint64
}

// flagManager marks the commands that the monitors list on behalf of the manager.
const flagManager = 8

// A parameter is a fixed word, or an argument.
type parameter struct {
	word    string
	Name    string
	Type    string
	N       string // "N" takes all remaining words.
	Req     any    // false or "false" if optional.
	Strings string // The choices, with | between them.
}

func (p *parameter) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &p.word) == nil {
		return nil
	}
	type fields parameter
	return json.Unmarshal(text, (*fields)(p))
}

func (p parameter) optional() bool { return fmt.Sprint(p.Req) == "false" }

func (p parameter) convert(word string) (value any, err error) {
	switch value = word; p.Type {
	case "CephInt":
		value, err = strconv.ParseInt(word, 10, 64)
	case "CephOsdName":
		value, err = strconv.ParseInt(strings.TrimPrefix(word, "osd."), 10, 64)
	case "CephFloat":
		value, err = strconv.ParseFloat(word, 64)
	case "CephBool":
		value, err = strconv.ParseBool(word)
	case "CephChoices":
		if !slices.Contains(strings.Split(p.Strings, "|"), word) {
			return nil, fmt.Errorf("%s is %q, and must be one of %s", p.Name, word, p.Strings)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %q, which is not a %s", p.Name, word, p.Type)
	}
	return value, nil
}

func (d description) split() (prefix []string, args []parameter) {
	for _, p := range d.Sig {
		if p.word != "" && len(args) == 0 {
			prefix = append(prefix, p.word)
		} else if p.word == "" {
			args = append(args, p)
		}
	}
	return prefix, args
}

func parseCommand(descriptions []byte, words []string) (monclient.Command, error) {
	var known map[string]description
	if err := json.Unmarshal(descriptions, &known); err != nil {
		return monclient.Command{}, fmt.Errorf("the monitor's list of commands: %w", err)
	}
	words = splitFirst(words)
	var best description
	var longest []string
	for _, id := range slices.Sorted(maps.Keys(known)) {
		prefix, _ := known[id].split()
		if len(prefix) > len(longest) && len(prefix) <= len(words) && slices.Equal(prefix, words[:len(prefix)]) {
			best, longest = known[id], prefix
		}
	}
	// A command that only reads can safely run twice.
	cmd := monclient.Command{Prefix: strings.Join(longest, " "), Repeatable: best.Perm == "r"}
	var err error
	switch _, params := best.split(); {
	case longest == nil:
		err = errors.New("the monitors have no such command (those of the manager are not supported)")
	case best.Flags&flagManager != 0:
		err = errors.New("this is a manager command, and those are not supported")
	default:
		cmd.Args, err = nameArguments(params, words[len(longest):])
	}
	if err != nil {
		return cmd, usageError{fmt.Errorf("%s: %w", cmp.Or(cmd.Prefix, strings.Join(words, " ")), err)}
	}
	return cmd, nil
}

// splitFirst lets a command's name be quoted as one word.
func splitFirst(words []string) []string { return slices.Concat(strings.Fields(words[0]), words[1:]) }

func nameArguments(params []parameter, words []string) (map[string]any, error) {
	args := map[string]any{}
	set := func(p parameter, word string) error {
		value, err := p.convert(word)
		if err == nil && p.N == "N" {
			list, _ := args[p.Name].([]any)
			args[p.Name] = append(list, value)
		} else if err == nil {
			args[p.Name] = value
		}
		return err
	}
	var unnamed []string
	for _, word := range words {
		name, value, named := strings.Cut(word, "=")
		i := slices.IndexFunc(params, func(p parameter) bool { return p.Name == name })
		if !named || i < 0 {
			unnamed = append(unnamed, word)
		} else if err := set(params[i], value); err != nil {
			return nil, err
		}
	}
	for _, p := range params {
		// As in the ceph tool, an optional argument that does not fit is passed over.
		for len(unnamed) > 0 && (args[p.Name] == nil || p.N == "N") {
			if err := set(p, unnamed[0]); err != nil && p.optional() {
				break
			} else if err != nil {
				return nil, err
			}
			unnamed = unnamed[1:]
		}
		if args[p.Name] == nil && !p.optional() {
			return nil, fmt.Errorf("the argument %s is missing", p.Name)
		}
	}
	if len(unnamed) > 0 {
		return nil, fmt.Errorf("%q fits no argument", unnamed[0])
	}
	return args, nil
}
