// Package smctrl speaks the protocol of libsmctrl's wrapper, the stand-in for
// libcuda.so.1 that keeps a process's kernels on chosen TPCs. The library is the
// user's to install; nothing of it is included here.
//
// A set of TPCs always names those that are enabled. The inverse form that the
// wrapper stores stays inside this package.
//
// The mask is cooperative: a process can change its own. It divides neither memory
// nor bandwidth.
package smctrl

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/idset"
)

const (
	// MaxTPCs is the width of a mask.
	MaxTPCs = 128
	// MaskVariable gives the wrapper its mask at start.
	MaskVariable = "LIBSMCTRL_MASK"
)

// First returns the numbers below n.
func First(n int) core.IDSet { return core.IDRange(0, n-1) }

// Hex writes a mask as nvtaskset does, with at least 16 digits.
func Hex(tpcs core.IDSet) string { return fmt.Sprintf("0x%016s", idset.Hex(tpcs)[len("0x"):]) }

// Variable returns the value of MaskVariable that enables tpcs.
func Variable(tpcs core.IDSet) string { return "~" + Hex(tpcs) }

// CharError is a character that does not belong in a mask.
type CharError rune

func (e CharError) Error() string { return fmt.Sprintf("invalid character %q in the mask", rune(e)) }

// ParseHex reads a mask of up to 128 bits, with or without "0x".
func ParseHex(text string) (core.IDSet, error) {
	digits := text
	if len(text) >= 2 && strings.EqualFold(text[:2], "0x") {
		digits = text[2:]
	}
	for _, char := range digits {
		if !strings.ContainsRune("0123456789abcdefABCDEF", char) {
			return core.IDSet{}, CharError(char)
		}
	}
	significant := strings.TrimLeft(digits, "0")
	switch {
	case digits == "":
		return core.IDSet{}, errors.New("the mask has no digits")
	case len(significant) > MaxTPCs/4:
		return core.IDSet{}, fmt.Errorf("the mask is wider than %d bits", MaxTPCs)
	}
	return idset.ParseHex("0" + significant)
}

// ParseVariable returns what a value of MaskVariable enables. Without a leading
// "~" its bits name the TPCs to disable.
func ParseVariable(text string) (core.IDSet, error) {
	digits, enables := strings.CutPrefix(text, "~")
	tpcs, err := ParseHex(digits)
	if err != nil || enables {
		return tpcs, err
	}
	return First(MaxTPCs).Minus(tpcs), nil
}

// IDError is an item of a list that is no number, or too large a one.
type IDError string

func (e IDError) Error() string { return fmt.Sprintf("%q is not a valid ID", string(e)) }

// RangeError is a range of a list that is incomplete or runs backwards.
type RangeError string

func (e RangeError) Error() string { return fmt.Sprintf("malformed range %q", string(e)) }

// ParseList reads a list as taskset does, such as "0,4-6,8-14:2", of numbers below
// limit. It tells a bad number from a bad range, which nvtaskset reports in
// different words.
func ParseList(text string, limit int) (core.IDSet, error) {
	var all core.IDSet
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		words := []string{item}
		if from, rest, isRange := strings.Cut(item, "-"); isRange {
			to, _, _ := strings.Cut(rest, ":")
			if words = []string{from, to}; from == "" || to == "" || strings.Contains(to, "-") {
				return core.IDSet{}, RangeError(item)
			}
		}
		for _, word := range words {
			if id, err := strconv.ParseUint(word, 10, 16); err != nil || int(id) >= limit {
				return core.IDSet{}, IDError(word)
			}
		}
		ids, err := core.ParseIDs(item)
		if err != nil {
			return core.IDSet{}, RangeError(item)
		}
		all = all.Union(ids)
	}
	return all, nil
}
