// Reads a history of operations on registers as JSON, and prints the names of those that are not linearizable.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

type operation struct {
	Write        bool
	Value        string
	Call, Return int64
}

// A register starts with whatever a restore has left in it, so the first read decides.
var register = porcupine.Model{
	Init: func() interface{} { return nil },
	Step: func(state, input, _ interface{}) (bool, interface{}) {
		done := input.(operation)
		return done.Write || state == nil || state == done.Value, done.Value
	},
}

func main() {
	var histories map[string][]operation
	if err := json.NewDecoder(os.Stdin).Decode(&histories); err != nil {
		log.Fatal(err)
	}
	for name, operations := range histories {
		var history []porcupine.Operation
		for _, done := range operations {
			history = append(history, porcupine.Operation{Input: done, Call: done.Call, Return: done.Return})
		}
		if result := porcupine.CheckOperationsTimeout(register, history, time.Minute); result != porcupine.Ok {
			fmt.Printf("%s: %s\n", name, result)
		}
	}
}
