package monclient

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// arguments are a command's fields, with every number as a json.Number and every list as a []any.
type arguments map[string]any

func newArguments(cmd Command) (arguments, error) {
	args := arguments{"format": "json"}
	for name, value := range cmd.Args {
		spelt, err := spell(reflect.ValueOf(value))
		if err != nil {
			return nil, fmt.Errorf("the argument %s %w", name, err)
		}
		if args[name] = spelt; spelt == nil {
			delete(args, name)
		}
	}
	args["prefix"] = cmd.Prefix
	return args, nil
}

// spell keeps what package json would lose: a float's decimal point, and bytes that are not UTF-8.
func spell(v reflect.Value) (any, error) {
	if !v.IsValid() {
		return nil, nil
	}
	switch v.Interface().(type) {
	case json.Marshaler, interface{ MarshalText() ([]byte, error) }, json.Number, []byte:
		return v.Interface(), nil
	}
	switch kind := v.Kind(); {
	case kind == reflect.Interface, kind == reflect.Pointer:
		return spell(v.Elem())
	case kind == reflect.String && !utf8.ValidString(v.String()):
		return nil, fmt.Errorf("is not UTF-8, as Ceph needs it to be: %q", v.String())
	case v.CanInt():
		return json.Number(strconv.FormatInt(v.Int(), 10)), nil
	case v.CanUint():
		return json.Number(strconv.FormatUint(v.Uint(), 10)), nil
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return nil, fmt.Errorf("is %v, which Ceph cannot take", v.Float())
	case v.CanFloat():
		text := strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())
		if !strings.Contains(text, ".") {
			text += ".0"
		}
		return json.Number(text), nil
	case kind == reflect.Slice, kind == reflect.Array:
		list := make([]any, v.Len())
		for i := range list {
			var err error
			if list[i], err = spell(v.Index(i)); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return v.Interface(), nil
}

// respell turns an argument's 1 into 1.0, or 1.0 into 1. It reports whether there was a whole number.
func (args arguments) respell(name string) bool {
	value, changed := respell(args[name])
	if changed {
		args[name] = value
	}
	return changed
}

func respell(value any) (_ any, changed bool) {
	switch v := value.(type) {
	case json.Number:
		if whole, ok := strings.CutSuffix(string(v), ".0"); ok {
			return json.Number(whole), true
		} else if !strings.ContainsAny(whole, ".eE") {
			return v + ".0", true
		}
	case []any:
		for i, item := range v {
			if item, ok := respell(item); ok {
				v[i], changed = item, true
			}
		}
	}
	return value, changed
}
