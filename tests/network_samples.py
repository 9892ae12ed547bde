"""Network files as other programs write them."""

# One network in each format. Grass has the parents Rain and Hose, and no symmetry that could hide a mix-up.
GRASS = [[[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]], [[0.6, 0.4], [0.25, 0.75], [0.0, 1.0]]]
SAMPLES = {
    "bif": """network garden { property author = "a } b;" }
variable Rain { type discrete [ 2 ] { None, TRUE }; property position = (1, 2); }
variable Hose { type discrete [ 3 ] { <5, Asy/Patch, NA }; }  // It's a comment {
variable Grass { type discrete [ 2 ] { wet, dry }; }
probability ( Rain ) { table 0.2, 0.8; }
probability ( Hose ) { table 0.5 0.3 2e-1; }
probability ( Grass | Rain, Hose ) {
  (TRUE, NA) 0, 1;
  (None, Asy/Patch) 0.8, 0.2;
  (TRUE, <5) 0.6, 0.4;
  (None,NA) 0.7, 0.3; /* over two
  lines */ (TRUE, Asy/Patch) 0.25, 0.75;
  (None, <5) 0.9, 0.1;
}
""",
    "net": """net { node_size = (80 40); }
node Rain { label = "100% ; }"; states = ("None" "TRUE"); }
discrete node Hose { states = ("<5" "Asy/Patch" "NA"); }
node Grass { states = ("wet" "dry"); }
potential (Rain) { data = (20 80); experience = 100; }
potential (Hose |) { data = (0.5 0.3 0.2); }
potential (Grass | Rain Hose) {
  data = (((0.9 0.1) (0.8 0.2) (0.7 0.3))  % Rain=None
          ((0.6 0.4) (0.25 0.75) (0 1)));
  experience = ((1 2 3) (4 5 6));
}
""",
    "xmlbif": """<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF (NETWORK)*> <!ATTLIST VARIABLE TYPE (nature|decision) "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>garden</NAME>
<VARIABLE><NAME>Rain</NAME><OUTCOME>None</OUTCOME><OUTCOME>TRUE</OUTCOME></VARIABLE>
<VARIABLE><NAME>Hose</NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>Asy/Patch</OUTCOME><OUTCOME>NA</OUTCOME></VARIABLE>
<VARIABLE><NAME>Grass</NAME><OUTCOME>wet</OUTCOME><OUTCOME>dry</OUTCOME></VARIABLE>
<DEFINITION><FOR>Rain</FOR><TABLE>0.2 0.8</TABLE></DEFINITION>
<DEFINITION><FOR>Hose</FOR><TABLE>0.5 0.3 <!-- rest --> 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>Grass</FOR><GIVEN>Rain</GIVEN><GIVEN>Hose</GIVEN>
<TABLE>0.9 0.1 0.8 0.2 0.7 0.3 0.6 0.4 0.25 0.75 0 1</TABLE></DEFINITION>
</NETWORK></BIF>
""",
    "xdsl": """<smile version="1.0" id="garden"><nodes>
<cpt id="Rain"><state id="None"/><state id="TRUE"/><probabilities>0.2 0.8</probabilities></cpt>
<cpt id="Hose"><state id="&lt;5"/><state id="Asy/Patch"/><state id="NA"/>
<probabilities>0.5 0.3 0.2</probabilities></cpt>
<cpt id="Grass"><state id="wet"/><state id="dry"/><parents>Rain Hose</parents>
<probabilities>0.9 0.1 0.8 0.2 0.7 0.3 0.6 0.4 0.25 0.75 0 1</probabilities></cpt>
</nodes></smile>
""",
    "uai": """BAYES
3
2 3 2
3
3 0 1 2
1 0
1 1
12 0.9 0.1 0.8 0.2 0.7 0.3 0.6 0.4 0.25 0.75 0 1
2 0.2 0.8
3 0.5 0.3 0.2
""",
}

# What the formats can say besides plain tables.
UNUSUAL = {
    "bif": """// Credent's names: [{"B": "b b"}, {"A": {"1": 1}}]
variable A { type discrete [2] { 0 1 }; } variable B { type discrete [2] { "x y", "//" }; }
variable C { type discrete [2] { no, yes }; } variable D { type discrete [2] { no, yes }; }
probability (A) { default 0.5 0.5; }
probability (B A) { table 0.6 0.05 0.4 0.95; }
probability (C | A, B) { default 0.3 0.7; (1, "//") 1 0; }
probability (D | A, C) { property function max; (0, no) 0.9 0.1; (1, no) 0.45 0.55; (0, yes) 0.18 0.82; }
""",
    "net": """class Tank { inputs = ();
node Level { states = ("" ""); subtype = interval; state_values = (0 5 infinity); }
decision Drain { states = ("no" "yes"); } utility Cost { }
potential (Level) { data = (0.25 0.75); } potential (Drain | Level) { }
potential (Cost | Level Drain) { data = ((0 -1) (-10.5 -1)); } }
""",
    "xmlbif": """<BIF><NETWORK><NAME>choice</NAME>
<VARIABLE TYPE="decision"><NAME>D</NAME><OUTCOME>go</OUTCOME><OUTCOME>stay</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME>X</NAME><OUTCOME>a</OUTCOME><OUTCOME>b</OUTCOME></VARIABLE>
<VARIABLE TYPE="utility"><NAME>U</NAME><OUTCOME>0</OUTCOME></VARIABLE>
<DEFINITION><FOR>X</FOR><GIVEN>D</GIVEN><TABLE>0.1 0.9 0.3 0.7</TABLE></DEFINITION>
<DEFINITION><FOR>U</FOR><GIVEN>X</GIVEN><TABLE>-2 5</TABLE></DEFINITION></NETWORK></BIF>
""",
    "xdsl": """<smile id="kinds"><nodes>
<decision id="D"><state id="go"/><state id="stay"/></decision>
<deterministic id="X"><state id="a"/><state id="b"/><parents>D</parents>
<resultingstates>b a</resultingstates></deterministic>
<noisymax id="N"><state id="on"/><state id="off"/><parents>X</parents><strengths>1 0</strengths>
<parameters>0.7 0.3 0 1 0.1 0.9</parameters></noisymax>
<utility id="U"><parents>N</parents><utilities>10 0</utilities></utility>
<utility id="V"><utilities>1</utilities></utility>
<mau id="M"><parents>U V</parents><weights>3 -2</weights></mau>
</nodes><extensions><genie app="aGrUM"/></extensions></smile>
""",
    "uai": "MARKOV\n3\n2 2 3\n2\n2 1 0 # a comment\n1 0\n4 1 5 4 4\n2 2 1\n",
}
