"""The loop that answers record.seal: it stops the writes, archives the last one, and seals the timeline.

The members refuse writes only for the last few revisions. No snapshot is taken meanwhile: it would have the fence.
Only a site that was taken over stops its writes first, because each further one would be lost to the other site.
"""
