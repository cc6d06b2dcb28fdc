// Prints what kstatus, which Helm and Flux wait with, makes of each JSON object on standard input.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

func main() {
	for objects := json.NewDecoder(os.Stdin); objects.More(); {
		var object unstructured.Unstructured
		if err := objects.Decode(&object); err != nil {
			log.Fatal(err)
		}
		result, err := status.Compute(&object)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Status)
	}
}
