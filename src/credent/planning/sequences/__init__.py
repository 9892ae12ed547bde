"""Rules and coordinates for `cr.Markov` sequences. `choice.py` picks the rule.

Taken out: `finite`, and `gaussian` with `layout`; `thinning` drops unread times. They leave `records`.
Sampled: `coordinates` and `centring`. Both kinds read a step with `forms`.
"""
