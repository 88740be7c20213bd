// Package stdio answers the tests' calls: one line of JSON in, one line of JSON out.
//
// A program that is driven this way opens no port, and ends when its test does.
package stdio

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
)

// A Method takes its argument as JSON.
type Method func(json.RawMessage) (any, error)

// Func makes a Method of a typed function. Some classes make Karpenter panic, which is an answer like any other.
func Func[In, Out any](f func(In) (Out, error)) Method {
	return func(raw json.RawMessage) (result any, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
		}()
		var in In
		if err := json.Unmarshal(raw, &in); err != nil {
			return nil, fmt.Errorf("decoding %T: %w", in, err)
		}
		return f(in)
	}
}

// Value makes a Method that always has the same answer.
func Value(value any) Method {
	return func(json.RawMessage) (any, error) { return value, nil }
}

// Serve answers calls until standard input closes.
func Serve(methods map[string]Method) {
	calls, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var call struct {
			Method   string
			Argument json.RawMessage
		}
		if err := calls.Decode(&call); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		method, ok := methods[call.Method]
		if !ok {
			log.Fatalf("no method %q", call.Method)
		}
		result, err := method(call.Argument)
		answer := map[string]any{"result": result}
		if err != nil {
			answer = map[string]any{"error": err.Error()}
		}
		if err := answers.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
