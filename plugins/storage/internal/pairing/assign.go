// Package pairing gives each GPU the drive and the NIC nearest to it.
package pairing

import "slices"

// Link is the way from a GPU to a device. For both numbers, lower is better.
type Link struct{ Distance, Rank int }

// cost is compared in order: devices shared, distance, rank, imbalance.
type cost [4]int

func (c cost) plus(d cost) cost  { return cost{c[0] + d[0], c[1] + d[1], c[2] + d[2], c[3] + d[3]} }
func (c cost) minus(d cost) cost { return cost{c[0] - d[0], c[1] - d[1], c[2] - d[2], c[3] - d[3]} }
func (c cost) less(d cost) bool  { return slices.Compare(c[:], d[:]) < 0 }

// Assign returns a device for each GPU, given links[gpu][device].
//
// GPUs share a device only once every device is in use. Within that rule the
// total distance is the least, then the total rank, and then the loads are as
// even as they can be.
func Assign(links [][]Link) []int {
	if len(links) == 0 || len(links[0]) == 0 {
		return nil
	}
	// Each device offers as many seats as could be needed. The n-th seat costs
	// n, so the cheapest seating is the most even.
	devices := len(links[0])
	seats := devices * max(1, len(links)-devices+1)
	assigned := hungarian(len(links), seats, func(gpu, seat int) cost {
		link, n := links[gpu][seat%devices], seat/devices
		return cost{min(n, 1), link.Distance, link.Rank, n}
	})
	for gpu := range assigned {
		assigned[gpu] %= devices
	}
	return assigned
}

// hungarian gives each row its own column at the least total cost, in
// rows²·columns steps. It adds one row at a time along the cheapest chain of
// displacements, which the two potentials keep free of negative costs.
func hungarian(rows, columns int, price func(row, column int) cost) []int {
	const nobody = -1
	start := columns // a spare column, in which the new row waits
	var (
		rowPotential    = make([]cost, rows)
		columnPotential = make([]cost, columns+1)
		holder          = slices.Repeat([]int{nobody}, columns+1)
		slack           = make([]cost, columns)
		previous        = make([]int, columns)
		reached         = make([]bool, columns+1)
	)
	for row := range rows {
		clear(reached)
		at := start
		for holder[start] = row; holder[at] != nobody; {
			reached[at] = true
			next := nobody
			for c := range columns {
				if reached[c] {
					continue
				}
				reduced := price(holder[at], c).minus(rowPotential[holder[at]]).minus(columnPotential[c])
				if at == start || reduced.less(slack[c]) {
					slack[c], previous[c] = reduced, at
				}
				if next == nobody || slack[c].less(slack[next]) {
					next = c
				}
			}
			step := slack[next]
			for c, isReached := range reached {
				if isReached {
					rowPotential[holder[c]], columnPotential[c] = rowPotential[holder[c]].plus(step), columnPotential[c].minus(step)
				} else {
					slack[c] = slack[c].minus(step)
				}
			}
			at = next
		}
		for ; at != start; at = previous[at] {
			holder[at] = holder[previous[at]]
		}
	}

	assigned := make([]int, rows)
	for c, row := range holder[:columns] {
		if row != nobody {
			assigned[row] = c
		}
	}
	return assigned
}
