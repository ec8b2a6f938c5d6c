// Package surface has the tests of what users are promised: that api.txt is the
// exported API, and that the code, the names and the links in the manual are right.
package surface
