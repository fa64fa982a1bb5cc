"""The reports' HTML templates, and the code that fills them in. Users' text is escaped.

The templates are strings in a module because Flower's app bundle leaves HTML files out.
"""

import json
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from flower_cl.errors import listing
from flower_cl.evaluation import changes
from flower_cl.evaluation.report.cards import MANY
from flower_cl.evaluation.report.statement_template import STATEMENT
from flower_cl.evaluation.report.task_parts import TASK_PARTS
from flower_cl.metrics.builtin import is_loss, title
from flower_cl.metrics.risk_groups import FEWEST_IN_A_GROUP
from flower_cl.migrations.runs import task_of
from flower_cl.storage.files import write_atomically
from flower_cl.tasks import TASKS

FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{% block title %}{% endblock %}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 76rem; margin: 0 auto; padding: 1rem 1rem 4rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0; line-height: 1.2 }
h2 { margin: 2.5rem 0 0; padding-top: 1rem; border-top: 1px solid #d1d9e0 }
h3 { margin: 2rem 0 0 }
h3 + p { margin-top: .25rem }
.quiet, figcaption, th { color: #59636e }
.note { color: #59636e; font-size: .85rem; margin: .5rem 0 }
.answer { font-size: 1.25rem }
.alarms { margin: 1rem 0; padding: .5rem 1rem .5rem 1.8rem; background: #fff5f5;
          border-left: 4px solid #cf222e }
.gained { color: #1a7f37; font-weight: 600 }
.lost { color: #cf222e; font-weight: 600 }
.doubted { color: #9a6700; font-weight: 600 }
.unclear { color: #59636e; font-weight: 400 }
.alone { color: #8c959f }
.together { color: #1f6feb }
.card { margin-top: 1.25rem; padding: 1rem; border: 1px solid #d1d9e0; border-radius: 6px }
.card h3 { margin: 0 }
.card h3 span { font-size: 1rem; margin-left: .5rem }
.grid { display: grid; gap: 1rem 2.5rem; align-items: start;
        grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)) }
.beside { display: flex; flex-wrap: wrap; gap: 1rem 1.5rem }
.beside + .beside { margin-top: 1.25rem }
.beside > div { flex: 1 1 min-content; min-width: 0 }
.beside > figure { flex: 0 1 18rem }
figure { margin: 0 }
figcaption { font-weight: 600; font-size: .9rem }
img { width: 100%; max-width: 34rem }
.diagram { width: 100%; max-width: 19rem }
.diagram text { fill: currentColor }
.reach { width: 100%; min-width: 8rem; height: 1rem; overflow: visible; vertical-align: middle }
.bar { height: .8rem; background: currentColor }
.scrolls { overflow-x: auto }
.scrolls + .scrolls { margin-top: 1.25rem }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { padding: .2rem .4rem; border-bottom: 1px solid #eaeef2; text-align: left }
th { overflow-wrap: normal; vertical-align: bottom; line-height: 1.25 }
td:first-child { min-width: 6.5rem }
.numbers :is(th, td):not(:first-child) { text-align: right; font-variant-numeric: tabular-nums }
.numbers td:not(:first-child) { white-space: nowrap }
.numbers small { display: none }
summary { cursor: pointer; margin: .5rem 0 }
@media (max-width: 60rem) {
  .roomy { display: none }
}
@media (max-width: 42rem) {
  table { font-size: .8rem }
  th, td { padding: .2rem }
  td:first-child { min-width: 4rem }
  .card { padding: .5rem }
  .numbers td.change { white-space: normal; overflow-wrap: normal }
  .numbers small { display: block; color: #59636e }
  .ends { display: none }
}
</style>
{% block body %}{% endblock %}
</html>
"""

PARTS = """
{% macro tone(change) %}{{ change if change in ("gained", "lost") else "unclear" }}{% endmacro %}

{% macro alarms(lines) %}
{% if lines %}<ul class="alarms">{% for line in lines %}<li>{{ line }}{% endfor %}</ul>{% endif %}
{% endmacro %}

{% macro folded(rows, title) %}
{% if rows|length > MANY %}
<details><summary>{{ title }} ({{ rows|length|count }})</summary>{{ caller() }}</details>
{% else %}{{ caller() }}{% endif %}
{% endmacro %}

{% macro help(rows, longest, attendance) %}
<div class="scrolls"><table class="numbers">
<tr><th>Party<th>Help<th class="roomy"><th class="ends">Lowest to highest<th>Judged by
<th>Of whom gave it no weight<th class="ends">Of whom kept their own model
<th>Share of rounds attended
{% for one in rows %}
<tr><td>{{ one.party }}<td>{{ one.usual|number(2) }}
<td class="roomy" style="width: 25%">
<div class="bar together" style="width: {{ (100 * one.usual / longest)|round(1) }}%"></div>
<td class="ends">{{ one.lowest|number(2) }} to {{ one.highest|number(2) }}<td>{{ one.judges }}
<td{% if one.ignored_by %} class="lost"{% endif %}>{{ one.ignored_by }}
<td class="ends">{{ one.kept_own }}
<td>{{ attendance[one.party].share|percent if one.party in attendance }}
{% endfor %}
</table></div>
{% endmacro %}

{% macro gain_cells(gain, low, high, places) %}
<td>{{ gain|number(places, "+") }}<small>{{ interval(low, high, places) }}</small>
<td class="ends">{{ interval(low, high, places) }}
{% endmacro %}

{% macro badge(change, warned=false) %}
{% if change == "gained" and warned %}<span class="doubted">gained, with warnings</span>
{% elif change is string %}<span class="{{ tone(change) }}">{{ change }}</span>{% endif %}
{% endmacro %}

{% macro baseline_title(kind) %}
Always {{ kind.words.baseline }}
{%- endmacro %}

{% macro scores(card) %}
{% set compared = "alone" in card.models %}
<div class="scrolls"><table class="numbers">
<tr><th>Metric<th class="ends">{{ baseline_title(card.own.kind) }}
{% for model in card.models %}<th>{{ model|capitalize }}{% endfor %}
{% if compared %}<th>Gain<th class="ends">95% interval<th>{% endif %}
{% if card.has_standalone %}<th class="ends">Standalone{% endif %}
{% for score in card.own.scores %}
{% set places = score|places %}
<tr><td>{{ score.metric|metric_title }}{{ "\N{NO-BREAK SPACE}↓" if score.metric|is_loss }}
<small>{{ baseline_title(card.own.kind)|lower }}: {{ score.baseline|number(places) }}</small>
<td class="ends">{{ score.baseline|number(places) }}
{% for model in card.models %}<td>{{ score[model]|number(places) }}{% endfor %}
{% if compared %}
{{ gain_cells(score.gain, score.low, score.high, places) }}
<td class="change">{{ badge(score|change) }}
{% endif %}
{% if card.has_standalone %}<td class="ends">{{ score.standalone|number(places) }}{% endif %}
{% endfor %}
</table></div>
{% for line in card.caveats %}<p class="note">{{ line }}</p>{% endfor %}
{% endmacro %}

{% macro mean(card) %}
{% set target = card.targets[0] %}
{% set places = [target.true, target.spread]|decimals %}
<div class="scrolls"><table class="numbers">
<tr><th><th>{{ "Mean" if target.label is none else "Survival to time " ~ target.label }}
<tr><td>{{ "True values" if target.label is none else "Observed" }}
<td>{{ target.true|number(places) }}
{% for model, value in target.predicted.items() %}
<tr{% if card.off and model == "together" %} class="lost"{% endif %}><td>Predicted {{ model }}
<td>{{ value|number(places) }}
{% endfor %}
</table></div>
{% endmacro %}

{% macro classes(card) %}
{% set models = card.models %}
<div class="scrolls"><table class="numbers">
<tr><th>Class{% if card.train_total %}<th>Train rows{% endif %}
{% if models %}<th>True rate{% endif %}
{% for model in models %}<th>Predicted {{ model }}{% endfor %}
{% for model in models %}<th>Recall {{ model }}{% endfor %}
{% for target in card.targets %}
<tr><td>{{ target.label|truncate(60) }}
{% if card.train_total %}
{% set share = ((target.train or 0) / card.train_total)|percent %}
<td>{{ (target.train or 0)|count }} <span class="ends quiet">({{ share }})</span>
<small>{{ share }}</small>
{% endif %}
{% if models %}<td>{{ target.true|percent }}{% endif %}
{% for model in models %}
<td{% if model == "together" and target.label in card.off %} class="lost"{% endif %}>
{{- target.predicted.get(model)|percent }}
{% endfor %}
{% for model in models %}<td>{{ target.recall.get(model)|percent }}{% endfor %}
{% endfor %}
</table></div>
{% if card.targets|length < card.own.targets|length %}
<p class="note">These are {{ card.targets|length }} of its {{ card.own.targets|length }} classes
{%- if models %}: those with the lowest recall together{% endif %}.</p>
{% endif %}
{% endmacro %}

{% macro reliability(diagram) %}
<figure><figcaption>Reliability:
{% for model in diagram.lines %} <span class="{{ model }}">●</span> {{ model }}{% endfor %}
</figcaption>
<svg class="diagram quiet" viewBox="-27 -6 139 126" font-size="5.5" role="img"
     aria-label="{{ diagram.up }} against {{ diagram.across }}">
{% for place, label in diagram.ticks %}
<path d="M{{ place }} 0v100M0 {{ 100 - place }}h100" stroke="#eaeef2" stroke-width=".5"/>
<text x="{{ place }}" y="108" text-anchor="middle">{{ label }}</text>
<text x="-3" y="{{ 102 - place }}" text-anchor="end">{{ label }}</text>
{% endfor %}
<text x="50" y="117" text-anchor="middle">{{ diagram.across }}</text>
<text transform="translate(-22 50) rotate(-90)" text-anchor="middle">{{ diagram.up }}</text>
<g transform="matrix(1 0 0 -1 0 100)">
<path d="M0 0L100 100" stroke="#1f2328" stroke-width=".4" stroke-dasharray="2"/>
{% for model, line in diagram.lines.items() %}
<g class="{{ model }}" fill="currentColor">
<polyline points="{% for x, y in line %}{{ x }},{{ y }} {% endfor %}" fill="none"
          stroke="currentColor" stroke-width=".9"/>
{% for x, y in line %}<circle cx="{{ x }}" cy="{{ y }}" r="1.5"/>{% endfor %}
</g>
{% endfor %}
</g></svg></figure>
{% endmacro %}

{% macro reliance(importances) %}
<p class="quiet">How far a party's predictions move when one input is shuffled. Grey bars are its
own columns. These come from the party's own folder, and were never sent.</p>
<div class="grid">
{% for name, bars in importances.items() if bars %}
<figure><figcaption>{{ name }}</figcaption><table>
{% for bar in bars %}
<tr><td>{{ bar.label|truncate(60) }}<td style="width: 3.5rem">{{ bar.share|percent }}
<td style="width: 45%"><div class="bar {{ "together" if bar.is_prediction else "alone" }}"
    style="width: {{ bar.percent }}%"></div>
{% endfor %}
</table></figure>
{% endfor %}
</div>
{% endmacro %}
"""

RUN = """{% extends "frame" %}
{% block title %}Did collaborating help? {{ summary.strategy }}{% endblock %}
{% block body %}
{% import "parts" as parts %}
{% import "task parts" as task_parts %}
{% set kind = summary|task_kind %}
<h1>Did collaborating help?</h1>
<p class="quiet">{{ summary.strategy }}: {{ parties|length }} parties,
{% if rounds|min < rounds|max %}{{ rounds|min }} to {% endif -%}
{{ rounds|max }} round{{ "s" if rounds|max != 1 }},
{% if "labels" in summary %}{{ summary.labels }} labels bought, {% endif %}
{% if seeds|length > 1 %}means over seeds{% else %}seed{% endif %} {{ seeds|join(", ") }}.
{% if started %}It began on {{ started|moment }}
{%- if finished %}, and finished on {{ finished|moment }}{% endif %}.
{% elif finished %}It finished on {{ finished|moment }}.
{% else %}Its date was not recorded.{% endif %}
<br>{{ exchange|capitalize }} exchange:
{% if "epsilon" in summary and exchange == "open" %}the coordinator read each party's noisy votes.
{% elif exchange == "open" %}the coordinator read every prediction.
{% elif exchange == "summed" %}the parties read only sums, and the coordinator read none.
{% elif summary.get("cipher") == "skipped" %}among real sites, only their receivers would read
predictions. This simulation ran in one process, and skipped the cipher.
{% else %}predictions were encrypted for the parties that received them.{% endif %}
</p>
<p class="answer">{{ verdict.answer }}</p>
{{ parts.alarms(verdict.alarms) }}
{% for line in verdict.caveats %}<p>{{ line }}</p>{% endfor %}
{% if verdict.decisions %}
<p>{{ verdict.heading }}</p>
<ul>{% for line in verdict.decisions %}<li>{{ line }}</li>{% endfor %}</ul>
{% endif %}

{% if "together" in filled %}
{% call parts.folded(parties, "Each party's scores") %}
<div class="scrolls"><table class="numbers">
<tr><th>Party
{% if scored %}
<th class="roomy">Train rows<th class="ends">{{ parts.baseline_title(kind) }}
{% endif %}
<th>Alone<th>Together<th>Gain<th class="ends">{{ "95% interval" if "low" in filled }}
<th class="roomy">{% if "low" in filled %}<th>{% endif %}
{% if "standalone" in filled %}
<th class="ends">Standalone<th class="ends">Cost of leaving
{% endif %}
{% for name, party in parties.items() %}
<tr><td>{{ name }}
{% if name in scored %}
<td class="roomy">{{ scored[name].rows.get("train", 0)|count }}
<td class="ends">{{ scored[name].scores[0].baseline|number(places) }}
{% elif scored %}<td class="roomy"><td class="ends">{% endif %}
<td>{{ party.alone|number(places) }}<td>{{ party.together|number(places) }}
{{ parts.gain_cells(party.gain, party.low, party.high, places) }}
<td class="roomy">
{% if party.change is string %}
<svg class="reach {{ "lost" if name in lost else parts.tone(party.change) }}" aria-hidden="true">
{% set zero = gain_scale.percent(0) %}
<line x1="{{ zero }}%" x2="{{ zero }}%" y1="-40%" y2="140%" stroke="#8c959f"/>
{% if party.change != "no interval" %}
<line x1="{{ gain_scale.percent(party.low) }}%" x2="{{ gain_scale.percent(party.high) }}%"
      y1="50%" y2="50%" stroke="currentColor" stroke-width="3" opacity=".5"/>
{% endif %}
<circle cx="{{ gain_scale.percent(party.gain) }}%" cy="50%" r="4" fill="currentColor"/></svg>
{% endif %}
{% if "low" in filled %}
<td class="change">{{ parts.badge(party.change, party.warned) }}
{% endif %}
{% if "standalone" in filled %}
<td class="ends">{{ party.standalone|number(places) }}
<td class="ends">{{ party.leaving|number(places) }}
{% endif %}
{% endfor %}
</table></div>
<p class="note">The metric is {{ metric }}.
<span class="roomy">The upright line is a gain of zero.</span>
{% if "standalone" in filled %}
<span class="ends">The cost of leaving is how much better together is than standalone.</span>
{% endif %}
{% if "low" in filled %}
The interval comes from redrawing the scored rows, and scoring both models on each draw.
{% if seeds|length > 1 %}It also covers the differences between seeds.
{% else %}It doesn't cover what another seed would give.{% endif %}

{% endif %}
</p>
{% endcall %}
{% endif %}

{% if "new_together" in filled %}
{% set word = kind.words.column %}
<h2>A party's own {{ word }}s, and those that it never had</h2>
<p class="quiet">The mean {{ summary.metric|metric_title }} over each kind.</p>
{% call parts.folded(parties, "Each party's scores") %}
<div class="scrolls"><table class="numbers">
<tr><th>Party<th>Its own, alone<th>Its own, together<th>Gain<th class="ends">95% interval<th>
<th>Never had, together
{% for name, party in parties.items() if name in scored %}
<tr><td>{{ name }}<td>{{ party.own_alone|number(places) }}
<td>{{ party.own_together|number(places) }}
{{ parts.gain_cells(party.own_gain, party.own_low, party.own_high, places) }}
<td class="change">{{ parts.badge(party.own_change) }}<td>{{ party.new_together|number(places) }}
{% endfor %}
</table></div>
{% endcall %}
{% endif %}
{% if by_column %}
{{ task_parts.over_parties(by_column, kind.words.column, summary.metric) }}
{% endif %}

<h2>Who helped the others?</h2>
{% set helped = helpers.help %}
{% if helped %}
<p class="quiet">A party's help is
{% if summary.family == "label-sharing" %}how far its predictions moved a receiver's own,
{% else %}the weight that a receiver gave its predictions, in the rounds in which they arrived,
{% endif %}
as a multiple of an even share: 1 is as much as the receiver's average sender, itself included, and
0 is none. It is the median over the receivers that judged it. It shows whom they relied on, and
not how much anyone's score rose.
These are the judgements of {{ helpers.judges }} of the {{ parties|length }} parties
{%- if helped|length < parties|length %}. None of those judged the
{{ parties|length - helped|length }} that are not listed{% endif %}.</p>
{% set longest = [helped[0].usual, 1]|max %}
{% if helped|length > MANY %}
<h3>The five that helped most, and the five that helped least</h3>
{{ parts.help(helped[:5] + helped[-5:], longest, attendance) }}
{% endif %}
{% call parts.folded(helped, "Each party's help") %}
{{ parts.help(helped, longest, attendance) }}
{% endcall %}
{% elif exchange == "summed" or "epsilon" in summary %}
<p class="quiet">The parties saw only sums, so none could judge a single peer.</p>
{% else %}
<p class="quiet">No party shared its judgement of its peers. A site does so with
<code>peer_help = true</code> in its disclosure. Prediction sharing has such a judgement only under
its default <code>consensus</code>.</p>
{% endif %}

{% set everyone = attendance.values()|list %}
{% set absent = everyone|selectattr("away")|sort(attribute="away", reverse=true) %}
{% if absent or everyone|sum("not_asked") %}
<h2>Who took part?</h2>
{% set never = everyone|rejectattr("present")|map(attribute="party")|list %}
{% set present, away = everyone|sum("present"), everyone|sum("away") %}
{% set unasked = everyone|sum("not_asked") %}
<p>On average a party took part in {{ (present / (present + away + unasked))|percent }} of the
rounds{% if unasked %}, and was not sampled in {{ (unasked / (present + away + unasked))|percent }}
{%- endif %}.
{{ absent|length }} of the {{ parties|length }} parties missed a round.
{% if never %}{{ never|length }} took part in none: {{ never|listing(30) }}.{% endif %}
</p>
{% if absent %}
{% call parts.folded(absent, "Each party that missed a round") %}
<table><tr><th>Party<th>Took part in<th>Missed<th>Left out because it<th>In rounds
{% for one in absent %}
{% for reason, numbers in one.missed.items() %}
<tr>{% if loop.first %}<td>{{ one.party }}<td>{{ one.present }}<td>{{ one.away }}
{% else %}<td><td><td>{% endif %}<td>{{ reason }}<td>{{ numbers|ranges }}
{% endfor %}
{% endfor %}
</table>
{% endcall %}
{% endif %}
{% endif %}

{% if risks %}
<h2>Can the probabilities be believed?</h2>
<p class="quiet">A model's mean risk should be near the true rate. Log loss is lower for better
probabilities.</p>
{% call parts.folded(risks, "Each party's risks") %}
<div class="scrolls"><table class="numbers">
<tr><th>Party<th class="ends">Risk of<th>True rate<th>Mean risk alone<th>Mean risk together
<th>Log loss alone<th>Log loss together<th class="ends">In log loss
{% for risk in risks %}
<tr><td>{{ risk.party }}<td class="ends">{{ risk.target.label|truncate(30) }}
<td>{{ risk.target.true|number(3) }}<small>{{ risk.target.label|truncate(12) }}</small>
<td>{{ risk.target.predicted.get("alone")|number(3) }}
<td{% if risk.off %} class="lost"{% endif %}>{{ risk.target.predicted.together|number(3) }}
{% set change = risk.loss|change %}
<td>{{ risk.loss.alone|number(3) }}
<td{% if change == "lost" %} class="lost"{% endif %}>{{ risk.loss.together|number(3) }}
<td class="ends">{{ parts.badge(change) }}
{% endfor %}
</table></div>
{% endcall %}
{% endif %}

{% if cards %}
<h2>Party by party</h2>
<p class="quiet">{% if scored %}{{ task_parts.how_to_read(kind) }}{% endif %}
{% if scored and seeds|length > 1 and not kind.words.column %}
The diagram is that of seed {{ seeds[0] }}.
{% endif %}
These figures come from each party's own folder.
{% if cards|length < assessed %}
Of {{ assessed }} parties, here are the {{ cards|length }} with the most concerns or the least gain.
For any other, run <code>flower-cl report FOLDER --party NAME</code>.
{% endif %}
</p>
{% call parts.folded(cards, "Each party's figures") %}
{% for card in cards %}
<section class="card">
<h3>{{ card.own.party }} {{ parts.badge(card.change, card.concerns) }}</h3>
<p class="quiet">{{ card.rows }}</p>
{{ parts.alarms(card.concerns) }}
{{ task_parts.details(card) }}
</section>
{% endfor %}
{% endcall %}
{% endif %}

<h2>Diagnostics</h2>
{% for section in sections %}
<h3>{{ section.title }}</h3>
<p class="quiet">{{ section.text }}</p>
<div class="grid">
{% for caption, picture in section.pictures %}
<figure><figcaption>{{ caption }}</figcaption>
<img src="{{ picture }}" alt="{{ section.title }}: {{ caption }}"></figure>
{% endfor %}
</div>
{% endfor %}

{% if importances.values()|select|list %}
<h3>Variable importances</h3>
{{ parts.reliance(importances) }}
{% endif %}

<h3>Bytes sent</h3>
<p class="quiet">In {{ summary.exchanges }} exchanges and {{ summary.seconds|round(1) }} s.
These are the messages' contents, without Flower's own framing.</p>
<details{% if parties|length <= 20 %} open{% endif %}><summary>By party</summary>
<div class="grid"><table class="numbers"><tr><th>Party<th>Sent<th>Received
{% for name, party in parties.items() %}
<tr><td>{{ name }}<td>{{ party.bytes_sent|filesizeformat }}
<td>{{ party.bytes_received|filesizeformat }}
{% endfor %}
</table></div></details>

<h3>Settings</h3>
<details><summary>Every setting, and the packages' versions</summary>
<div class="grid">
<table>
{% for key, value in settings.items() if key != "about" and value is not none %}
<tr><th>{{ key }}<td>{{ value|json|truncate(300) }}
{% endfor %}
</table>
<table>
{% for package, version in versions.items() %}<tr><th>{{ package }}<td>{{ version }}{% endfor %}
</table>
</div></details>
<p class="note">This page holds no party's rows or model.</p>
{% endblock %}
"""

OWN = """{% extends "frame" %}
{% block title %}Did collaborating help? {{ name }}{% endblock %}
{% block body %}
{% import "parts" as parts %}
{% import "task parts" as task_parts %}
{% if finished %}<h1>Did collaborating help {{ name }}?</h1>
{% else %}<h1>What {{ name }} disclosed in an unfinished run</h1>{% endif %}
<p class="quiet">Run {{ run }}
{%- if kind %}: {{ kind.method|replace("-", " ") }}, {{ kind.exchange }} exchange{% endif %}
. This page was made from the party's own folder, and is sent to nobody.</p>
<p class="answer">{{ answer }}</p>
{% if card %}
{{ parts.alarms(card.concerns) }}
{% if card.decision and card.decision != answer %}
<p>It chose its model by its own labels, and never by test rows. {{ card.decision }}</p>
{% endif %}
<p>{{ card.rows }}</p>
{{ task_parts.details(card) }}
{% if card.own.scores %}
<p class="note">An interval comes from redrawing the scored rows, and scoring both models on each
draw. {{ task_parts.how_to_read(card.own.kind) }}
{% if card.has_standalone %}
“Together” needs the other parties' predictions for every new row. “Standalone” is the model that
the party keeps and can use by itself.
{% endif %}
</p>
{% endif %}
{% endif %}

<h2>What it disclosed</h2>
{% if budget %}<p><b>{{ budget }}</b></p>{% endif %}
{% if disclosed is none %}
<p>Its folder has no audit.jsonl. A real site keeps one, and a simulated party doesn't.</p>
{% else %}
<p>Its audit log has {{ disclosed.replies|count }}
{{ "reply" if disclosed.replies == 1 else "replies" }} in this run,
each sent under the party's name. The file audit.jsonl and the folder audit/ hold them in full.
For a statement over all its runs, with what others could learn, run
<code>flower-cl report site.toml</code>.</p>
{% if unreadable %}
{{ parts.alarms([unreadable ~ " of the log's lines can't be read, and aren't counted."]) }}
{% endif %}
<div class="scrolls"><table class="numbers"><tr><th>What left the site<th>In replies<th>Size
{% for what, sent in disclosed.sent.items() %}
<tr><td>{{ what }}<td>{{ sent.replies|count }}<td>{{ sent.bytes|filesizeformat if sent.bytes }}
{% endfor %}
</table></div>
<p>The coordinator can read all of this, except what is encrypted, masked or hashed.</p>
{% if kind and kind.exchange == "sealed" %}
<p>The encrypted messages carry its predictions to the parties that receive them.
{% if kind.method == "prediction-sharing" %}
As far as its settings and the run's allow, they also carry its validation score, its counts of
rows by class, label or event, any quantile that its model predicts, and whether that model was
pretrained or it has no labels.
{% endif %}
</p>
{% endif %}
{% if disclosed.scores %}
<p>The coordinator got these final scores:
{% for model, score in disclosed.scores.items() %}
{{ model }} {{ score|number([score]|decimals) }}{{ "." if loop.last else "," }}
{% endfor %}
</p>
{% else %}<p>The log has no final score of this run.</p>{% endif %}
{% endif %}

<div class="grid">
{% if card %}
<div><h3>Its disclosure settings</h3><table>
{% for key, value in card.own.disclosure.items() if value is not none %}
{% if is_in_effect(key, card.own.disclosure) %}
<tr><th>{{ key }}<td>{{ value|json }}
{% endif %}
{% endfor %}
</table></div>
{% endif %}
{% if tally.values()|select|list %}
<div><h3>Counted against its limits, over all runs</h3><table>
{% for what, total in tally.items() if total %}<tr><th>{{ what }}<td>{{ total|count }}{% endfor %}
</table></div>
{% endif %}
</div>

{% if importances.values()|select|list %}
<h2>Variable importances</h2>
{{ parts.reliance(importances) }}
{% endif %}
{% endblock %}
"""

COMPARISON = """{% extends "frame" %}
{% block title %}Did collaborating help? A comparison{% endblock %}
{% block body %}
<h1>Where does the gain come from?</h1>
<p class="quiet">{{ comparison.heading }}</p>
{% for line in comparison.findings %}<p{% if loop.first %} class="answer"{% endif %}>{{ line }}</p>
{% endfor %}
{% for line in comparison.caveats %}<p>{{ line }}</p>{% endfor %}
{% if picture %}
<div class="scrolls"><table class="numbers">
<tr><th>Party{% for column in table.columns %}<th>{{ column[0]|upper }}{{ column[1:] }}{% endfor %}
{% for name in table.index %}
<tr><td>{{ name }}{% for cell in table.data[loop.index0] %}<td>{{ cell }}{% endfor %}
{% endfor %}
</table></div>
<p class="note">With no edges, a party runs the same strategy and receives only from itself. Pooled
is its own kind of model, trained on everyone's train rows. The pool's gain is from alone to no
edges, and the peers' from there to together. A gain is always an improvement. The share of the gap
from alone to pooled is given only where that gap's 95% interval, over the seeds and for the mean
also over the parties, lies above zero.</p>
<figure><img src="{{ picture }}" alt="The scores of the table, as a plot">
{% if has_bars %}<p class="note">Bars reach two standard deviations over the seeds.</p>{% endif %}
</figure>
{% endif %}
{% endblock %}
"""

TEMPLATES = {
    "frame": FRAME,
    "parts": PARTS,
    "task parts": TASK_PARTS,
    "run": RUN,
    "own": OWN,
    "statement": STATEMENT,
    "comparison": COMPARISON,
}


DASH = "\N{EN DASH}"


def write_page(path: Path, template: str, **shown: Any) -> Path:
    """Fill in one of the ``TEMPLATES`` with the values ``shown``, and write it to ``path``."""
    page = _environment().get_template(template).render(**shown)
    write_atomically(path, page.encode(errors="replace"))
    return path


def body_of(template: str, **shown: Any) -> Markup:
    """Fill in only the body of one of the ``TEMPLATES``, to be put inside another page."""
    page = _environment().get_template(template)
    return Markup("".join(page.blocks["body"](page.new_context(shown))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "task_kind": lambda summary: TASKS[task_of(summary)](),
        "number": partial(changes.written, missing=DASH),
        "percent": _percent,
        "count": "{:,}".format,
        "json": _json,
        "metric_title": title,
        "is_loss": is_loss,
        "change": changes.change_of,
        "places": changes.places_of,
        "decimals": changes.decimals_for,
        "listing": listing,
        "ranges": changes.as_ranges,
        "cited": changes.cited,
        "moment": partial(_in_utc, form="%Y-%m-%d %H:%M UTC"),
        "minute": partial(_in_utc, form="%Y-%m-%d %H:%M"),
        "day": partial(_in_utc, form="%Y-%m-%d"),
    }
    environment.globals |= {"MANY": MANY, "FEWEST_IN_A_GROUP": FEWEST_IN_A_GROUP}
    environment.globals["is_in_effect"] = _is_in_effect
    environment.globals["interval"] = partial(changes.written_interval, missing="")
    return environment


def _is_in_effect(key: str, disclosure: dict[str, Any]) -> bool:
    """Whether a key of a disclosure has any effect, given the others."""
    if key == "decimals":
        return disclosure.get("predictions") == "rounded"
    return key != "delta" or bool(disclosure.get("epsilon"))


def _in_utc(time: datetime | str, form: str) -> str:
    when = datetime.fromisoformat(time) if isinstance(time, str) else time
    return when.astimezone(UTC).strftime(form)


def _percent(share: float | None) -> str:
    if share is None:
        return DASH
    if 0 < share < 0.01:
        return f"{100 * share:.2g}%" if share >= 1e-5 else "<0.001%"
    return f"{share:.1%}"


def _json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
