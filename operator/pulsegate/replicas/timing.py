"""The times that replicas keep to, in seconds."""

# With no news, the leader holds a follower's report this long before it answers.
HOLD = 0.1
# A report that has no answer is sent again.
RESEND = 0.3
# The leader judges only while it has every follower's beats up to this long ago. It is below the
# slack of the shortest lease.
BEATS_LAG = 0.35
# A replica that is quiet for this long is no longer waited for.
QUIET = 1.0
# A follower that is cut off for this long stops serving. So does any replica that stood still.
CUT_OFF = 3.0

RENEW_PERIOD = 1.0
LOOK_PERIOD = 0.5
# The leader stops judging and writing this long after its last renewal...
TENURE = 10.0
# ...and nobody takes the Lease from it before this.
DURATION = 13
# A replica whose copy is in doubt lets the others go first for this long.
HEAD_START = 1.5
# A leader hands over once it has been more impaired than a follower for this long. By then, a
# fault that all replicas share has shown in each of them.
IMPAIRED_FOR = 12.0
# If replicas cannot reach each other and no client calls, the Lease would else never come to rest.
ABDICATION_PAUSE = 60.0
