package main

import (
	"sync"
	"sync/atomic"
	"time"
)

type plan struct {
	Templates []draft
	First     int64
	Count     int64
	Threads   int
	Rate      int64
	Batch     int64
	InFlight  int `json:"in_flight"`
}

// Hands numbered messages to the producer, each once, and reports exactly one outcome for each.
func (p *sender) load(id int64, mode string, plan plan) {
	step, workers := int64(1), plan.Threads
	switch mode {
	case "batch":
		step = plan.Batch
	case "async":
		// A goroutine waits for each callback.
		workers = plan.InFlight
	}
	var next atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	// The client fails a send that overlaps its first look at the route, so the first goes alone.
	routed := make(chan struct{})
	work := func() {
		defer running.Done()
		for {
			from := next.Add(step) - step
			if from >= plan.Count {
				return
			}
			if plan.Rate > 0 {
				time.Sleep(time.Until(start.Add(time.Duration(from) * time.Second / time.Duration(plan.Rate))))
			}
			if from > 0 {
				<-routed
			}
			drafts := plan.drafts(from, min(from+step, plan.Count))
			started := time.Now()
			acks, err := p.send(mode, drafts)
			p.report(drafts, started, acks, err)
			if from == 0 {
				close(routed)
			}
			if _, stopped := p.stoppedLoads.Load(id); stopped {
				return
			}
		}
	}
	running.Add(workers)
	for range workers {
		go work()
	}
	running.Wait()
}

func (p plan) drafts(from, to int64) (drafts []draft) {
	for index := from; index < to; index++ {
		d, number := p.Templates[index%int64(len(p.Templates))], p.First+index
		d.Number = &number
		drafts = append(drafts, d)
	}
	return drafts
}

func (p *sender) report(drafts []draft, started time.Time, acks []sent, err error) {
	micros := time.Since(started).Microseconds()
	for i, d := range drafts {
		outcome := map[string]any{
			"client": p.name, "number": d.Number, "started_ms": started.UnixMilli(), "micros": micros,
			"error": describe(err),
		}
		if i < len(acks) {
			outcome["sent"] = acks[i]
		}
		emit("outcome", outcome)
	}
}
