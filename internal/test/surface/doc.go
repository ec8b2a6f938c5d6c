// Package surface has the tests of what users are promised: that nothing in api.txt leaves the
// exported API, and that the code, the names and the links in the manual are right.
package surface
