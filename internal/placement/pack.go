package placement

import (
	"cmp"
	"slices"

	"github.com/gpuagent/gpuagent/core"
)

// packer gives the ranks of one domain width cores each, so that none touches
// more L3s than that many cores need.
type packer struct {
	// caches hold the cores that are still free.
	caches []cache
	seats  []seat
	width  int
	// cores is the result, by rank.
	cores [][]core.IDSet
}

func (k *packer) pack(ranks []int) bool {
	sizes := make([]int, len(k.caches))
	for i, c := range k.caches {
		sizes[i] = len(c.cores)
	}
	slices.Sort(sizes)
	span, sum := 0, 0
	for _, size := range slices.Backward(sizes) {
		if sum < k.width {
			span, sum = span+1, sum+size
		}
	}
	switch {
	case sum < k.width:
		return false
	case span == 1:
		return k.packWithin(ranks)
	default:
		return k.packAcross(ranks, span)
	}
}

func (k *packer) take(rank, cache, n int) {
	c := &k.caches[cache]
	k.cores[rank], c.cores = append(k.cores[rank], c.cores[:n]...), c.cores[n:]
}

// packWithin puts each rank into one L3: its GPU's own if that has room, and
// of equals the emptiest, so that ranks have as much cache as can be.
func (k *packer) packWithin(ranks []int) bool {
	free := make([]int, len(k.caches))
	for i, c := range k.caches {
		free[i] = len(c.cores)
	}
	chosen := slices.Repeat([]int{-1}, len(ranks))
	pickiestFirst := core.IDRange(0, len(ranks)-1).Slice()
	near := func(i int) core.IDSet { return k.seats[ranks[i]].near }
	slices.SortStableFunc(pickiestFirst, func(a, b int) int { return cmp.Compare(near(a).Len(), near(b).Len()) })
	for _, nearOnly := range []bool{true, false} {
		for _, i := range pickiestFirst {
			if chosen[i] >= 0 {
				continue
			}
			for c := range k.caches {
				fits := free[c] >= k.width && (!nearOnly || k.caches[c].cpus.Overlaps(near(i)))
				if fits && (chosen[i] < 0 || free[c] > free[chosen[i]]) {
					chosen[i] = c
				}
			}
			if chosen[i] >= 0 {
				free[chosen[i]] -= k.width
			}
		}
	}
	if slices.Contains(chosen, -1) {
		return false
	}
	// Ranks with the same wish may swap places: keep neighbours next to each other.
	for start, end := 0, 0; start < len(ranks); start = end {
		for end < len(ranks) && near(end).Equal(near(start)) {
			end++
		}
		slices.Sort(chosen[start:end])
	}
	for i, rank := range ranks {
		k.take(rank, chosen[i], k.width)
	}
	return true
}

// packAcross gives each rank the span-1 fullest L3s, and the rest of its cores
// from the L3 that fits most tightly, which keeps whole ones for later ranks.
func (k *packer) packAcross(ranks []int, span int) bool {
	for i, rank := range ranks {
		var wanted core.IDSet
		for _, later := range ranks[i+1:] {
			wanted = wanted.Union(k.seats[later].near)
		}
		// dislike breaks ties: its own L3s first, and last those that later ranks are near to.
		dislike := func(c int) int {
			switch cpus := k.caches[c].cpus; {
			case cpus.Overlaps(k.seats[rank].near):
				return 0
			case cpus.Overlaps(wanted):
				return 2
			}
			return 1
		}
		for left := span; left > 0; left-- {
			need, best := k.width-len(k.cores[rank]), -1
			for c := range k.caches {
				free := len(k.caches[c].cores)
				if left == 1 && free < need {
					continue
				}
				if best < 0 {
					best = c
					continue
				}
				bySize := cmp.Compare(len(k.caches[best].cores), free)
				if left == 1 {
					bySize = -bySize
				}
				if cmp.Or(bySize, cmp.Compare(dislike(c), dislike(best))) < 0 {
					best = c
				}
			}
			if best < 0 {
				return false
			}
			k.take(rank, best, min(need, len(k.caches[best].cores)))
		}
	}
	return true
}
