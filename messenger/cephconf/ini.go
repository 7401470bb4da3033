package cephconf

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A setting is one "name = value" line, a flag, or a default.
type setting struct {
	section string
	name    string // With underscores for spaces.
	value   string
	where   string // PATH:LINE, or another source.
	line    int
}

func (s setting) isSet() bool { return s.where != "" }

// errorf never gets a line's text to quote, since that may be a key.
func (s setting) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", s.where, fmt.Errorf(format, args...))
}

// An iniFile holds settings in the order of the file.
type iniFile struct {
	path     string
	settings []setting
}

func (f *iniFile) at(line int) setting {
	return setting{where: fmt.Sprintf("%s:%d", f.path, line), line: line}
}

const blanks = " \t"

// parseINI reads the syntax that ceph.conf and keyrings share. It reads every
// file as Ceph does, and also some that Ceph refuses though their meaning is plain:
// with a byte order mark, without a last newline, or with comments in another encoding.
func parseINI(data []byte, path string) (*iniFile, error) {
	f := &iniFile{path: path}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, f.at(1).errorf("the file is binary or UTF-16: save it as UTF-8")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	lines := strings.Split(text, "\n")
	section := ""
	for i := 0; i < len(lines); i++ {
		number, line := i+1, strings.TrimLeft(lines[i], blanks)
		nextLine := func() string {
			if i++; i < len(lines) {
				return lines[i]
			}
			return ""
		}
		var err error
		switch {
		case isEmpty(line):
		case line[0] == '[':
			section, err = parseSection(line, nextLine)
		default:
			s := f.at(number)
			s.section = section
			s.name, s.value, err = parseSetting(line, nextLine)
			f.settings = append(f.settings, s)
		}
		if err != nil {
			return nil, f.at(number).errorf("%w", err)
		}
	}
	if len(f.settings) > 0 && f.settings[0].section == "" {
		if len(f.settings) > 1 || section != "" {
			return nil, f.settings[0].errorf("a setting comes before the first [section]")
		}
		f.settings[0].section = "global" // Ceph takes one setting by itself.
	}
	return f, nil
}

// isEmpty reports whether s holds at most blanks and a comment.
func isEmpty(s string) bool {
	s = strings.TrimLeft(s, blanks)
	return s == "" || s[0] == '#' || s[0] == ';'
}

// parseSection takes backslashes as parseValue does.
func parseSection(line string, nextLine func() string) (string, error) {
	var name []byte
	for s := line[1:]; s != ""; {
		switch c := s[0]; {
		case s == `\`:
			s = nextLine()
		case c == '\\':
			name, s = append(name, s[1]), s[2:]
		case c != ']':
			name, s = append(name, c), s[1:]
		case len(name) == 0:
			return "", errors.New("the section has no name")
		case !isEmpty(s[1:]):
			return "", errors.New("text follows the section's name")
		default:
			return string(name), nil
		}
	}
	return "", errors.New("the section's name has no closing ]")
}

// parseSetting calls nextLine when a backslash continues the value.
func parseSetting(line string, nextLine func() string) (name, value string, err error) {
	name, rest, found := strings.Cut(line, "=")
	if !found || name == "" || strings.ContainsAny(name, "#;") {
		return "", "", errors.New("want NAME = VALUE, a [section] or a comment")
	}
	if value, err = parseValue(strings.TrimLeft(rest, blanks), nextLine); err != nil {
		return "", "", err
	}
	if !utf8.ValidString(name) || !utf8.ValidString(value) {
		return "", "", errors.New("the line is not UTF-8")
	}
	if i := strings.IndexFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }); i >= 0 {
		r, _ := utf8.DecodeRuneInString(name[i:])
		return "", "", fmt.Errorf("the option's name holds the character %U", r)
	}
	return strings.Join(strings.Fields(name), "_"), strings.Trim(value, blanks), nil
}

func parseValue(s string, nextLine func() string) (string, error) {
	var quote byte
	if s != "" && (s[0] == '"' || s[0] == '\'') {
		quote, s = s[0], s[1:]
	}
	var value []byte
	for s != "" {
		switch c := s[0]; {
		case s == `\`:
			s = nextLine()
		case c == '\\':
			value, s = append(value, s[1]), s[2:]
		case quote != 0 && (c == '#' || c == ';'):
			return "", fmt.Errorf("%c starts a comment even inside quotes: write \\%[1]c, or close the quote before it", c)
		case c == quote && !isEmpty(s[1:]):
			return "", errors.New("text follows the closing quote")
		case c == quote, c == '#', c == ';':
			return string(value), nil
		default:
			value, s = append(value, c), s[1:]
		}
	}
	if quote != 0 {
		return "", errors.New("the closing quote is missing")
	}
	return string(value), nil
}
