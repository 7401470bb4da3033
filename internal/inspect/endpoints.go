package inspect

import "slices"

// Endpoints returns those given and those of the messengers, each once.
func Endpoints[E comparable, M interface{ Endpoint() E }](given []E, messengers []M) (all []E) {
	given = slices.Clone(given)
	for _, m := range messengers {
		given = append(given, m.Endpoint())
	}
	for _, e := range given {
		if !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	return all
}
