// Each program that imports this module says which release of Karpenter it is built with.
module rig/karpenter

go 1.26
