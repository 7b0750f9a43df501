package pairing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

// score states the goal afresh: devices left idle, distance, rank, and the sum of squared loads.
func score(links [][]Link, assigned []int) []int {
	s, load := make([]int, 4), make([]int, len(links[0]))
	for gpu, device := range assigned {
		s[1], s[2] = s[1]+links[gpu][device].Distance, s[2]+links[gpu][device].Rank
		load[device]++
	}
	for _, n := range load {
		if s[3] += n * n; n == 0 {
			s[0]++
		}
	}
	return s
}

func bruteForce(links [][]Link, assigned []int) (best []int) {
	if len(assigned) == len(links) {
		return score(links, assigned)
	}
	for device := range links[0] {
		if s := bruteForce(links, append(assigned, device)); best == nil || slices.Compare(s, best) < 0 {
			best = s
		}
	}
	return best
}

func TestAssignEqualsBruteForce(t *testing.T) {
	// Few values make many ties, and many values make none.
	distance := rapid.OneOf(rapid.SampledFrom([]int{3, 5, 130}), rapid.IntRange(0, 300))
	proptest.Check(t, func(t *rapid.T) {
		devices, ranks := rapid.IntRange(1, 5).Draw(t, "devices"), rapid.IntRange(0, 2).Draw(t, "ranks")
		links := make([][]Link, rapid.IntRange(1, 6).Draw(t, "gpus"))
		tied := rapid.Bool().Draw(t, "tied")
		for gpu := range links {
			for range devices {
				link := Link{3, rapid.IntRange(0, ranks).Draw(t, "rank")}
				if !tied {
					link.Distance = distance.Draw(t, "distance")
				}
				links[gpu] = append(links[gpu], link)
			}
		}
		assigned := Assign(links)
		if got, want := score(links, assigned), bruteForce(links, nil); !slices.Equal(got, want) {
			t.Fatalf("%v scores %v, and the best is %v", assigned, got, want)
		}
	})
}

func BenchmarkAssign(b *testing.B) {
	for _, devices := range []int{64, 32} { // 32 has the most seats
		b.Run(fmt.Sprintf("64x%d", devices), func(b *testing.B) {
			random, links := rand.New(rand.NewPCG(1, 2)), make([][]Link, 64)
			for gpu := range links {
				for range devices {
					links[gpu] = append(links[gpu], Link{[]int{3, 5, 130, 134, 257}[random.IntN(5)], 16 * random.IntN(3)})
				}
			}
			for b.Loop() {
				Assign(links)
			}
		})
	}
}

func TestTableColumnsMayComeInAnyOrder(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		want := Link{rapid.IntRange(0, 0xffff).Draw(t, "distance"), rapid.IntRange(0, 160).Draw(t, "rank")}
		var header, row []any
		for _, column := range rapid.Permutation([][2]string{
			{"gpu", "0000:3B:00.0"}, {"peer", "10000:01:00.0"}, {"class", "nvme"}, {"np2p", "7"},
			{"p2pdist", fmt.Sprintf("%#x", want.Distance)}, {"peerrank", fmt.Sprintf("0x%08x", want.Distance<<16|want.Rank)},
		}).Draw(t, "columns") {
			header, row = append(header, column[0], "\t"), append(row, column[1], "\t")
		}
		table, err := ParseTable(fmt.Sprint(header...) + "\r\n" + fmt.Sprint(row...))
		if err != nil || table.Links[[2]string{"0000:3b:00.0", "10000:01:00.0"}] != want {
			t.Fatalf("%+v, %v", table, err)
		}
	})
}

func FuzzParseTable(f *testing.F) {
	f.Add("gpu\t\tpeer\t\tpeerrank\tp2pdist\tclass\n0000:3b:00.0 \t0000:20:00.0 \t0x00820094\t0x0082\tnetwork\n")
	f.Fuzz(func(t *testing.T, text string) {
		if table, err := ParseTable(text); err == nil {
			for pair, link := range table.Links {
				if !slices.Contains(table.GPUs, pair[0]) || link.Distance < 0 {
					t.Errorf("%v: %v", pair, link)
				}
			}
		}
	})
}
