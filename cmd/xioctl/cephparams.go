package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goxio/goxio/messenger/denc"
)

// A parameter is a fixed word, or an argument, as a daemon describes it.
type parameter struct {
	word       string
	Name, Type string
	N          any    // "N" if it takes any number of words.
	Req        any    // false or "false" if optional.
	Positional any    // Likewise if it can only be named.
	Strings    string // The choices, with | between them.
	Range      string // MIN or MIN|MAX.
	Goodchars  string // A class of characters, as in a regular expression.
}

func (p *parameter) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &p.word) == nil {
		return nil
	}
	type fields parameter
	return json.Unmarshal(text, (*fields)(p))
}

func isFalse(v any) bool { return strings.EqualFold(fmt.Sprint(v), "false") }

func (p parameter) optional() bool { return isFalse(p.Req) }

func (p parameter) isList() bool { return strings.EqualFold(fmt.Sprint(p.N), "N") }

// convert checks a word as the ceph tool does, since that decides which argument gets it.
func (p parameter) convert(word string) (value any, err error) {
	switch value = word; p.Type {
	case "CephInt":
		value, err = p.integer(word)
	case "CephFloat":
		value, err = p.float(word)
	case "CephOsdName":
		if word != "*" {
			value, err = strconv.ParseUint(strings.TrimPrefix(word, "osd."), 10, 63)
		}
	case "CephBool":
		value, err = strconv.ParseBool(strings.ToLower(word))
	case "CephUUID":
		_, err = denc.ParseUUID(word)
	case "CephPgid":
		if !pgID.MatchString(word) {
			err = strconv.ErrSyntax
		}
	case "CephChoices":
		if !slices.Contains(strings.Split(p.Strings, "|"), word) {
			err = complaint("must be one of " + p.Strings)
		}
	case "CephString":
		if good, badClass := regexp.Compile("^(?:" + p.Goodchars + ")*$"); p.Goodchars != "" && badClass == nil && !good.MatchString(word) {
			err = complaint("may hold only " + p.Goodchars)
		}
	}
	if why := complaint(""); errors.As(err, &why) {
		return nil, fmt.Errorf("%s is %q, and %w", p.Name, word, why)
	} else if err != nil {
		return nil, fmt.Errorf("%s is %q, which is not a %s", p.Name, word, p.Type)
	}
	return value, nil
}

// A complaint says more than that a word is of the wrong type.
type complaint string

func (c complaint) Error() string { return string(c) }

var looksOctal = regexp.MustCompile(`^[-+]?0[0_]*[1-9]`)

func (p parameter) integer(word string) (any, error) {
	word = strings.TrimSpace(word)
	if looksOctal.MatchString(word) {
		return nil, complaint("could be octal or decimal: leave the leading zero out")
	}
	n, err := strconv.ParseInt(word, 0, 64)
	return n, cmp.Or(err, p.checkRange(float64(n)))
}

func (p parameter) float(word string) (any, error) {
	x, err := strconv.ParseFloat(strings.TrimSpace(word), 64)
	if math.IsNaN(x) || math.IsInf(x, 0) || strings.ContainsAny(word, "xX") {
		err = strconv.ErrSyntax
	}
	return x, cmp.Or(err, p.checkRange(x))
}

func (p parameter) checkRange(x float64) error {
	least, most, _ := strings.Cut(p.Range, "|")
	if limit, err := strconv.ParseFloat(least, 64); err == nil && x < limit {
		return complaint("must be at least " + least)
	}
	if limit, err := strconv.ParseFloat(most, 64); err == nil && x > limit {
		return complaint("must be at most " + most)
	}
	return nil
}
