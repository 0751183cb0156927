// Reads a history of reads and writes as JSON, and has Porcupine judge whether it is linearizable.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// A missing page has the empty value.
type access struct {
	Page     int
	Write    bool
	Value    string
	Invoked  int64
	Returned int64
}

var register = porcupine.Model{
	Init: func() interface{} { return "" },
	Step: func(state, input, _ interface{}) (bool, interface{}) {
		one := input.(access)
		return one.Write || one.Value == state, one.Value
	},
}

func main() {
	var history []access
	if err := json.NewDecoder(os.Stdin).Decode(&history); err != nil {
		fmt.Println("cannot read the history:", err)
		os.Exit(2)
	}
	pages := map[int][]porcupine.Operation{}
	for _, one := range history {
		operation := porcupine.Operation{Input: one, Call: one.Invoked, Return: one.Returned}
		pages[one.Page] = append(pages[one.Page], operation)
	}
	for page, operations := range pages {
		if verdict := porcupine.CheckOperationsTimeout(register, operations, time.Minute); verdict != porcupine.Ok {
			fmt.Printf("page %d: %s\n", page, verdict)
			os.Exit(1)
		}
	}
}
