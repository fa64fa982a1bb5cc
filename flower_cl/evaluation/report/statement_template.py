"""The template of a site's statement, which is laid out to be printed and signed."""

STATEMENT = """{% extends "frame" %}
{% block title %}Statement of disclosure: {{ statement.name }}{% endblock %}
{% block body %}
{% import "parts" as parts %}
{% set log, period, runs = statement.log, statement.period, statement.runs %}
<style>
@page { margin: 16mm;
        @bottom-left { content: "Log {{ log.sha256[:16] or 'absent' }}"; font: 8pt sans-serif }
        @bottom-right { content: "Page " counter(page) " of " counter(pages);
                        font: 8pt sans-serif } }
.statement { max-width: 60rem; margin: 0 auto }
.statement td { vertical-align: top; min-width: 0 }
.statement .tight { white-space: nowrap }
.statement .figure { text-align: right; white-space: nowrap }
.statement h3 { margin: 1.25rem 0 .25rem; font-size: 1rem }
.facts th { width: 9rem; vertical-align: top }
.sign td { width: 50%; height: 3.5rem; vertical-align: bottom; border: 0; padding: 0 2rem 0 0 }
.sign div { border-top: 1px solid #1f2328; color: #59636e }
.appendix table { font-size: .75rem }
@media print {
  html { font-size: 12px }
  body { font-size: 1rem; max-width: none; padding: 0 }
  .statement { max-width: none }
  h2 { margin-top: 1.5rem }
  h2, h3 { break-after: avoid }
  tr, .whole { break-inside: avoid }
  .appendix, .annex { break-before: page }
  .scrolls { overflow: visible }
}
</style>
<div class="statement">
<h1>Statement of disclosure: {{ statement.name }}</h1>
<p class="quiet">What this site has sent out through flower-cl. It was made from the site's own
folder on {{ statement.made|moment }}, and is sent to nobody.</p>
<table class="facts">
<tr><th>Period<td>
{% if period %}{{ period.first|moment }} to {{ period.last|moment }}, from the log's first reply to
its last{% else %}None, since no reply is on record{% endif %}
<tr><th>Runs<td>{{ statement.states.values()|sum|count }}{{ " in all:" if statement.states }}
{% for state, count in statement.states.items() %}
{{ count|count }} {{ state }}{{ ";" if not loop.last }}
{% endfor %}
{% if runs %}
<tr><th>Owner's consent<td>
{% if not statement.approvals %}No approval or refusal is on record. A site asks its owner only
with <code>approve = true</code>.
{% elif statement.unapproved %}No approval is on record for {{ statement.unapproved|cited }}, in
which more than a refusal left. The appendix lists the owner's answers.
{% else %}Every run in which more than a refusal left has an approval on record. The appendix lists
the owner's answers.{% endif %}
{% endif %}
<tr><th>Privacy budget<td>{{ statement.allowances.epsilon.text }}
It covers private sharing only.
{% if statement.notes|selectattr("is_grave")|list %}
<tr><th>Read first<td>
{% for note in statement.notes %}
{% if note.is_grave %}
Note {{ loop.index }}. {{ note.exposure.title }}: {{ note.total.runs|cited }}.<br>
{% endif %}
{% endfor %}
{% endif %}
<tr><th>Audit log<td>
{% if log.exists %}audit.jsonl, {{ log.lines|count }} lines, with the SHA-256 hash<br>
<code>{{ log.sha256 }}</code><br><span class="quiet">To check it, even after the log has grown:
<code>head -c {{ log.size }} audit.jsonl | sha256sum</code></span>
{% else %}There is none.{% endif %}
<tr><th>Gaps<td>
{% if statement.gaps %}<span class="lost">The record is incomplete, as listed below.</span>
{% elif period %}None found. Every line can be read, and every file that they cite is intact.
{% else %}None found.{% endif %}
</table>
{{ parts.alarms(statement.gaps) }}

<h2>What left, and when</h2>
{% if statement.sent %}
<p>flower-cl never sends a site's rows, its model's parameters or the text of an error. The site
sent {{ period.replies|count }} {{ "reply" if period.replies == 1 else "replies" }} to the
coordinator, which can read all of this except what is encrypted, masked or hashed.</p>
<table><thead><tr><th>What left<th>First<th>Last<th class="figure">Runs
<th class="figure">Replies<th class="figure">Size</thead>
{% for what, total in statement.sent.items() %}
<tr><td>{{ what }}<td class="tight">{{ total.amount.first|day }}
<td class="tight">{{ total.amount.last|day }}<td class="figure">{{ total.runs|length|count }}
<td class="figure">{{ total.amount.replies|count }}
<td class="figure">{{ total.amount.bytes|filesizeformat if total.amount.bytes }}
{% endfor %}
</table>
{% else %}<p>No reply with any content is on record.</p>{% endif %}

{% if statement.notes %}
<h2>Who could read it, and what they could learn</h2>
<p>A <i>run</i> is one collaboration, which the <i>coordinator</i> directs. The <i>pool</i> is the
unlabeled rows that the parties have in common. Runs go by their numbers in the appendix.</p>
{% for note, total, unnamed, _ in statement.notes %}
<div class="whole"><h3>Note {{ loop.index }}. {{ note.title }}</h3>
<table class="facts">
<tr><th>When<td>In {{ total.runs|cited }},
{% if total.amount.first|day == total.amount.last|day %}on {{ total.amount.first|day }}.
{% else %}from {{ total.amount.first|day }} to {{ total.amount.last|day }}.{% endif %}
<tr><th>Who could read<td>{{ note.readers }}
{%- if total.amount.peers %}: {{ total.amount.peers|sort|listing(12) }}{% endif %}.
{% if unnamed %}Who they were is not recorded for {{ unnamed|cited }}.{% endif %}
<tr><th>Could learn<td>{{ note.learns }}
{% if note.trusted %}<tr><th>Who is trusted<td>{{ note.trusted }}{% endif %}
</table></div>
{% endfor %}
{% endif %}

<div class="whole">
<h2>What is left of its limits</h2>
<table class="facts">
{% for allowance in statement.allowances.values() %}
<tr><th>{{ allowance.title }}<td{% if allowance.damaged %} class="lost"{% endif %}>
{{- allowance.text }}
{% endfor %}
</table>
<p class="note">Epsilon bounds what anyone can learn about one labeled row from private sharing, and
lower is safer. Runs together cost less than the sum of their epsilons.
{% if not statement.has_site_file %}
These limits are the last on record in the folder. For those in force today, make the statement
from the site's file.
{% endif %}
</p>
</div>

<div class="whole">
<h2>What this statement rests on</h2>
<ul>
<li>The site ran <code>flower-cl join</code>, or other code that its owner controls. A stock
SuperNode runs whatever code it is sent, and then nothing here holds.
<li>Its owner compared the consortium file's fingerprint with the other sites'. Otherwise the
coordinator could have listed a key of its own.
<li>Nobody has removed lines from the log, or restored the folder from a backup. The hash shows a
change after today, and none before.
</ul>
<p>The log can't show those three. It also leaves out the refusals of a site that is past its disk
limit or can't write, repeats of its refusal of a run that is not approved, and the connection
itself: an outsider sees who talks to the hub, when, and how much.
Only private sharing has a proof. The cryptography has had no outside audit.</p>
</div>

<div class="whole">
<h2>Signature</h2>
<p>I have reviewed this statement, with its appendix{{ " and its gaps" if statement.gaps }}, for
{{ statement.name }}, as it was made on {{ statement.made|moment }}
{%- if log.exists %} from the audit log with the hash <code>{{ log.sha256 }}</code>{% endif %}.</p>
<table class="sign">
<tr><td><div>Name</div><td><div>Role</div>
<tr><td><div>Place and date</div><td><div>Signature</div>
</table>
</div>

{% if runs %}
<div class="appendix">
<h2>Appendix: every run</h2>
<p class="note">Times are in UTC. A run that was resumed, or whose models later scored a batch, is
one run. Notes are those above, and settings those below. A word in brackets is the code that the
site sent, and its errors.log has the reason.</p>
<table><thead><tr><th><th>Run<th>First and last reply<th>Asked for<th>How it ended here
<th class="figure">Replies<th>Other parties that could read<th>Notes<th>Settings</thead>
{% for run in runs %}
{% set disclosed = run.disclosed %}
<tr><td class="tight">{{ run.number }}<td class="tight"><code>{{ run.id }}</code><td class="tight">
{% if disclosed.all %}
{{ disclosed.all.first|minute }}<br>{{ disclosed.all.last|minute }}
{% endif %}
<td>{% for method, exchange in run.asked %}
{{ method|replace("-", " ") }}, {{ exchange }}{{ "; " if not loop.last }}
{%- else %}not recorded{% endfor %}
{% if run.epsilon is not none %}, at epsilon {{ "%g"|format(run.epsilon|round(3)) }}{% endif %}
<td>{{ run.state }}<td class="figure">{{ disclosed.replies|count }}
<td>{{ run.readers }}
<td>{{ statement.notes_of(run)|ranges(30) }}
<td>{{ run.settings|join(", ") }}
{% if none in disclosed.disclosures %}not recorded
{%- if run.id in statement.at_end %}, but {{ statement.at_end[run.id] }} at its end{% endif %}
{% endif %}
{% endfor %}
</table>

{% if statement.approvals %}
{% set numbers = statement.numbers %}
<h3>The owner's approvals and refusals</h3>
<p class="note">Each has a file in approvals/, with the text that the owner was shown.</p>
<table><thead><tr><th>Run<th>Proposal<th>Answers</thead>
{% for approval in statement.approvals %}
<tr><td class="tight">{{ numbers.get(approval.run, approval.run) }}<td>{{ approval.headline }}<td>
{% for answer in approval.answers %}
{{ "Approved" if answer.approved else "Refused" }} by {{ [answer.user]|listing }} on
{{ answer.time|minute }}.
{% else %}None yet.{% endfor %}
{% if approval.replaced %} A later answer replaced this.{% endif %}
{% if approval.refusals %} The site refused requests that went beyond it.{% endif %}
{% endfor %}
</table>
{% endif %}

{% if statement.settings %}
<h3>The site's disclosure settings</h3>
<table><thead><tr><th>Settings<th>What was in force</thead>
{% for disclosure in statement.settings %}
<tr><td>{{ loop.index }}<td>
{% for key, value in disclosure.items() if value is not none and is_in_effect(key, disclosure) %}
{{ key }}&nbsp;=&nbsp;{{ value|json }}{{ ";" if not loop.last }}
{% endfor %}
{% endfor %}
</table>
{% endif %}

{% if statement.peers %}
<h3>Every other party that could read something, alone or in a sum</h3>
<p class="note">Only the coordinator knows which messages it delivered, and who got those of open
exchange.</p>
<table><thead><tr><th>Party<th>In</thead>
{% for name, numbers in statement.peers.items() %}
<tr><td>{{ [name]|listing }}<td>{{ numbers|cited }}
{% endfor %}
</table>
{% endif %}
</div>
{% endif %}
</div>

{% if annex %}
<div class="annex">
<h2>Annex: the site's report of one run, which is not part of the statement</h2>
{{ annex }}
</div>
{% endif %}
{% endblock %}
"""
