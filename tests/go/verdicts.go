package main

import (
	"cmp"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Decides a producer's transactions as their properties say: "commit", "rollback" or "unknown".
type verdicts struct {
	client      string
	mutex       sync.Mutex
	checksSoFar map[string]int
	answers     map[int64]string
}

func newVerdicts(client string) *verdicts {
	return &verdicts{client: client, checksSoFar: map[string]int{}, answers: map[int64]string{}}
}

func (v *verdicts) overrule(numbers []int64, answer string) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for _, number := range numbers {
		v.answers[number] = answer
	}
}

func (v *verdicts) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return state(cmp.Or(message.GetProperty("local"), "commit"))
}

func (v *verdicts) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	message := deliveryOf(v.client, half)
	script := strings.Split(cmp.Or(half.GetProperty("checks"), "unknown"), ",")
	v.checksSoFar[message.MsgID]++
	answer := script[min(v.checksSoFar[message.MsgID], len(script))-1]
	if message.Number != nil {
		answer = cmp.Or(v.answers[*message.Number], answer)
	}
	emit("check", map[string]any{"message": message, "answer": answer})
	return state(answer)
}

func state(verdict string) primitive.LocalTransactionState {
	switch verdict {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	default:
		return undecided
	}
}
