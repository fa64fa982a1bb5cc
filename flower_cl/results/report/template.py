"""The page. It is a module because Flower's app bundle leaves HTML files out."""

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Did collaborating help? {{ summary.strategy }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 68rem; margin: 0 auto; padding: 1rem 1rem 4rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 }
h2 { margin: 2.5rem 0 0; padding-top: 1rem; border-top: 1px solid #d1d9e0 }
.quiet, figcaption, th { color: #59636e }
.answer { font-size: 1.25rem }
.lost { color: #cf222e; font-weight: 600 }
.grid { display: grid; gap: 1rem 2.5rem; align-items: start;
        grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)) }
figure { margin: 0 }
figcaption { font-weight: 600 }
img { width: 100%; max-width: 34rem }
.scrolls { overflow-x: auto }
.wide { grid-column: 1 / -1 }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { padding: .2rem .4rem; border-bottom: 1px solid #eaeef2; text-align: left }
th { overflow-wrap: normal }
td:first-child { min-width: 6rem }
.numbers :is(th, td):not(:first-child) { text-align: right; font-variant-numeric: tabular-nums }
.numbers td:not(:first-child) { white-space: nowrap }
summary { cursor: pointer; margin: .5rem 0 }
</style>

<h1>Did collaborating help?</h1>
<p class="quiet">{{ summary.strategy }}: {{ parties|length }} parties, {{ summary.rounds }} rounds,
{% if "labels" in summary %}{{ summary.labels }} labels bought, {% endif %}
{% if seeds|length > 1 %}means over seeds{% else %}seed{% endif %} {{ seeds|join(", ") }}.</p>
<p class="answer">{{ verdict[0] }}</p>
{% for line in verdict[1:] %}
<p{% if lost and loop.first %} class="lost"{% endif %}>{{ line }}</p>
{% endfor %}

{% if scored %}
<div class="grid">
{% if lead %}<img src="{{ lead }}" alt="Each party's {{ metric }}, alone and together">{% endif %}
<div class="scrolls{% if leaving %} wide{% endif %}"><table class="numbers">
<tr><th>Party<th>Alone<th>Together<th>Gain
{% if leaving %}<th>Standalone<th>Cost of leaving{% endif %}
{% for name, party in parties.items() %}
<tr{% if name in lost %} class="lost"{% endif %}><td>{{ name }}
<td>{{ party.alone|number }}<td>{{ party.together|number }}<td>{{ party.gain|number("+") }}
{% if seeds|length > 1 %} ± {{ (2 * party.spread)|number }}{% endif %}
{% if leaving %}
<td>{{ party.standalone|number }}<td>{{ party.leaving|number }}
{% endif %}
{% endfor %}
</table>
{% if seeds|length > 1 %}<p class="quiet">± is two standard deviations over seeds.</p>{% endif %}
{% if leaving %}
<p class="quiet">Standalone is the model that a party can leave with, on its own columns.</p>
{% endif %}
</div>
</div>
{% endif %}

{% for section in sections %}
<h2>{{ section.title }}</h2>
<p class="quiet">{{ section.text }}</p>
<div class="grid">
{% for caption, picture in section.pictures %}
<figure><figcaption>{{ caption }}</figcaption>
<img src="{{ picture }}" alt="{{ section.title }}: {{ caption }}"></figure>
{% endfor %}
</div>
{% endfor %}

{% if absences %}
<h2>Left out</h2>
<table><tr><th>Party<th>Because it<th>In rounds
{% for (name, reason), rounds in absences.items() %}
<tr><td>{{ name }}<td>{{ reason }}<td>{{ rounds|join(", ") }}
{% endfor %}
</table>
{% endif %}

<h2>Bytes sent</h2>
<p class="quiet">In {{ summary.exchanges }} exchanges and {{ summary.seconds|round(1) }} s.
These are the messages' contents, without Flower's own framing.</p>
<div class="grid"><table class="numbers"><tr><th>Party<th>Sent<th>Received
{% for name, party in parties.items() %}
<tr><td>{{ name }}<td>{{ party.bytes_sent|filesizeformat }}
<td>{{ party.bytes_received|filesizeformat }}
{% endfor %}
</table></div>

<h2>Settings</h2>
<div class="grid">
<table>
{% for key, value in settings.items() if key != "about" and value is not none %}
<tr><th>{{ key }}<td>{{ value|json|truncate(300) }}
{% endfor %}
</table>
<table>
{% for package, version in versions.items() %}<tr><th>{{ package }}<td>{{ version }}{% endfor %}
</table>
</div>
<p class="quiet">This page holds no party's rows or model.</p>
</html>
"""
