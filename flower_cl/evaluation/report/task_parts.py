"""The reports' tables by label, and their survival curves. ``templates.py`` fills them in."""

TASK_PARTS = """
{% import "parts" as parts %}

{% macro split_scores(card) %}
{% set own, word = card.own, card.own.kind.words.column %}
<div class="scrolls"><table class="numbers">
<tr><th>Mean {{ own.new_score.metric|metric_title }}<th>Alone<th>Together<th>Gain
<th class="ends">95% interval<th>
{% for which, score in (("it had", own.own_score), ("it never had", own.new_score)) if score %}
{% set places = score|places %}
<tr><td>On the {{ word }}s that {{ which }}
<td>{{ score.alone|number(places) }}<td>{{ score.together|number(places) }}
{{ parts.gain_cells(score.gain, score.low, score.high, places) }}
<td class="change">{{ parts.badge(score|change) }}
{% endfor %}
</table></div>
{% endmacro %}

{% macro column_rows(card, columns) %}
{% set scored = card.own.scores %}
{% set counted = columns|rejectattr("train", "none")|list %}
{% set level = "rate" if card.own.kind.single.has_classes else "mean" %}
<div class="scrolls"><table class="numbers">
<tr><th>{{ card.own.kind.words.column|capitalize }}<th>Had it
{% if counted %}<th class="ends">Train rows{% endif %}
{% if scored %}
<th class="ends">Scored rows<th class="roomy">True {{ level }}<th class="roomy">Predicted together
<th>{{ scored[0].metric|metric_title }} alone<th>Together<th>Gain<th class="ends">95% interval<th>
{% endif %}
<th>Its model
{% for column in columns %}
<tr><td>{{ column.label|truncate(60) }}<td>{{ "yes" if column.had else "no" }}
{% if counted %}<td class="ends">{{ (column.train or 0)|count }}{% endif %}
{% if scored %}<td class="ends">{{ column.rows|count }}{% endif %}
{% if column.score %}
{% set score, places = column.score, column.score|places %}
{% set own_places = [column.true, column.spread]|decimals %}
<td class="roomy">{{ column.true|number(own_places) }}
<td class="roomy{{ " lost" if column.label in card.off }}">
{{- column.predicted.get("together")|number(own_places) }}
<td{% if not column.had %} class="alone"{% endif %}>{{ score.alone|number(places) }}
<td>{{ score.together|number(places) }}
{{ parts.gain_cells(score.gain, score.low, score.high, places) }}
<td class="change">{{ parts.badge(score|change) }}
{% elif scored %}<td class="roomy"><td class="roomy"><td><td><td><td class="ends"><td>
{% endif %}
<td class="change">{{ card.model_for(column) or "" }}
{% endfor %}
</table></div>
{% endmacro %}

{% macro columns(card) %}
{% set word = card.own.kind.words.column %}
{% if card.own.new_score %}{{ split_scores(card) }}{% endif %}
{{ column_rows(card, card.columns[:MANY]) }}
{% if card.own.columns|length > MANY %}
<p class="note">These are {{ MANY }} of the {{ card.own.columns|length|count }} {{ word }}s
{{- ": those with the least gain" if card.own.scores }}.
{% if card.columns|length <= MANY %}For all, run <code>flower-cl report FOLDER --party NAME</code>.
{% endif %}</p>
{% endif %}
{% if card.columns|length > MANY %}
<details><summary>The other {{ word }}s ({{ (card.columns|length - MANY)|count }})</summary>
{{ column_rows(card, card.columns[MANY:]) }}</details>
{% endif %}
{% endmacro %}

{% macro over_parties(rows, word, metric) %}
<h2>{{ word|capitalize }} by {{ word }}</h2>
<p class="quiet">The mean {{ metric|metric_title }} of the parties that had each {{ word }},
and of those that learned it only from their peers.</p>
{% call parts.folded(rows, "Each " ~ word) %}
{% set taught = rows|sum("others") %}
<div class="scrolls"><table class="numbers">
<tr><th>{{ word|capitalize }}<th>Parties that had it<th>Alone<th>Together
{% if taught %}<th>Parties that never had it<th>Together{% endif %}
{% for row in rows %}
{% set places = [row.alone, row.together, row.learned]|decimals %}
<tr><td>{{ row.label|truncate(60) }}<td>{{ row.had }}<td>{{ row.alone|number(places) }}
<td>{{ row.together|number(places) }}
{% if taught %}<td>{{ row.others }}<td>{{ row.learned|number(places) }}{% endif %}
{% endfor %}
</table></div>
{% endcall %}
{% endmacro %}

{% macro points(line) %}{% for x, y in line %}{{ x }},{{ y }} {% endfor %}{% endmacro %}

{% macro survival_curves(diagram) %}
<figure><figcaption>Survival by risk, {{ diagram.model }}</figcaption>
<svg class="diagram quiet" viewBox="-27 -6 139 126" font-size="5.5" role="img"
     aria-label="observed and predicted survival against time, {{ diagram.model }}">
{% for place, label in diagram.across %}
<path d="M{{ place }} 0v100" stroke="#eaeef2" stroke-width=".5"/>
<text x="{{ place }}" y="108" text-anchor="middle">{{ label }}</text>
{% endfor %}
{% for place, label in diagram.up %}
<path d="M0 {{ 100 - place }}h100" stroke="#eaeef2" stroke-width=".5"/>
<text x="-3" y="{{ 102 - place }}" text-anchor="end">{{ label }}</text>
{% endfor %}
<text x="50" y="117" text-anchor="middle">time</text>
<text transform="translate(-18 50) rotate(-90)" text-anchor="middle">share with no event yet</text>
<g transform="matrix(1 0 0 -1 0 100)" fill="none" stroke-width=".9">
{% for group in diagram.groups %}
<g stroke="{{ group.colour }}">
<polyline points="{{ points(group.predicted) }}" stroke-dasharray="2.5 1.5"/>
<polyline points="{{ points(group.observed) }}"/>
{% for x, y in group.observed[1:] %}
<circle cx="{{ x }}" cy="{{ y }}" r=".9" fill="{{ group.colour }}"/>
{% endfor %}
</g>
{% endfor %}
</g></svg>
<p class="note">{% for group in diagram.groups %}
<span style="color: {{ group.colour }}">●</span>&nbsp;{{ group.risk }}
({{ group.rows|count }}&nbsp;rows){{ "." if loop.last else "," }}
{% endfor %}<br>Solid: observed. Dashed: predicted.</p></figure>
{% endmacro %}

{% macro details(card) %}
<div class="beside"><div>
{% if card.own.scores %}{{ parts.scores(card) }}{% endif %}
{% if card.columns %}{{ columns(card) }}
{% elif card.own.kind.has_classes %}
{% if card.own.scores or card.train_total %}{{ parts.classes(card) }}{% endif %}
{% elif card.targets %}{{ parts.mean(card) }}{% endif %}
</div>
{% if card.diagram %}{{ parts.reliability(card.diagram) }}{% endif %}
</div>
{% if card.curves %}
<div class="beside">{% for diagram in card.curves %}{{ survival_curves(diagram) }}{% endfor %}</div>
{% endif %}
{% endmacro %}

{% macro how_to_read(kind) %}
{% set word = kind.words.column %}
↓ marks a metric that is better when lower. A gain is always an improvement.
{{ kind.words.legend }}
{% if word %}
Each score is a mean over the {{ word }}s that the scored rows have. A model that has learned
nothing of a {{ word }} is scored as a constant answer, as the model alone is where the party never
had it. Among many {{ word }}s, 1 in 40 may seem lost by chance.
{% elif kind.names_outputs %}
The C-index is the share of pairs of rows that the risks put in the right order: 0.5 is chance. The
integrated Brier score is the squared error of the curves, weighted for censoring. A diagram splits
the scored rows into thirds by that model's risk. Their observed survival (Kaplan-Meier) should lie
far apart, and near what was predicted. It is drawn at the run's times only, as far as the group was
followed, and not for a group of under {{ FEWEST_IN_A_GROUP }} rows.
{% else %}
In the diagram each point is a group of rows. On the diagonal, predictions match the outcomes.
Above it they are too low.
{% endif %}
{% endmacro %}
"""
