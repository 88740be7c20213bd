module rig/stdio

go 1.26
