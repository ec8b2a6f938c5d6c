package compile

// Each reader of an array waits for all of its writers. With more than this many of both, as when
// the steps of a sequence are stacked and then taken apart, a copy comes between them, or the work
// of compiling would grow with their product. Tests lower it.
var maxUnjoined = 64

// join returns the tasks with those copies.
func (l *lowering) join() []*task {
	readers := map[*array]int{}
	for _, t := range l.tasks {
		for _, r := range t.reads {
			if len(r.array.writers) > maxUnjoined {
				readers[r.array]++
			}
		}
	}
	tasks := l.tasks
	l.tasks = make([]*task, 0, len(tasks))
	for _, t := range tasks {
		l.tasks = append(l.tasks, t)
		whole := t.writes[0].array
		if readers[whole] <= maxUnjoined || t.kernel != nil || t != whole.writers[len(whole.writers)-1] {
			continue
		}
		shape, order := []int{whole.size}, rowMajor(1)
		parts := newArray(whole.dtype, shape)
		parts.writers, whole.writers = whole.writers, nil
		for _, w := range parts.writers {
			w.writes[0].array = parts
		}
		copied := l.loop(l.load(dense(parts, shape, order)), shape, order, 0, dense(whole, shape, order))
		copied.alone, copied.joins = true, true
	}
	return l.tasks
}
