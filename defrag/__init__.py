"""Which member to defragment, when, and the calls that do it. Nothing here knows Kubernetes."""
