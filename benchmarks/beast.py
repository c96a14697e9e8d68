"""A BEAST 1.10 analysis of node ages on a fixed topology."""

from collections.abc import Mapping
from pathlib import Path

from phyloq.core.tree import Tree
from phyloq.io.alignments import read_alignment
from phyloq.io.newick import format_newick

TEMPLATE = """<?xml version="1.0" standalone="yes"?>
<beast>
<taxa id="taxa">{taxa}</taxa>
<alignment id="alignment" dataType="nucleotide">{sequences}</alignment>
<patterns id="patterns" from="1" strip="false"><alignment idref="alignment"/></patterns>
<constantSize id="constant" units="years">
  <populationSize><parameter id="tree.population_size" value="2" lower="0"/></populationSize>
</constantSize>
<newick id="start" usingDates="true">{newick}</newick>
<treeModel id="tree">
  <newick idref="start"/>
  <rootHeight><parameter id="tree.height"/></rootHeight>
  <nodeHeights internalNodes="true"><parameter id="inner"/></nodeHeights>
  <nodeHeights internalNodes="true" rootNode="true"><parameter id="all"/></nodeHeights>
</treeModel>
<treeLengthStatistic id="tree.length"><treeModel idref="tree"/></treeLengthStatistic>
<coalescentLikelihood id="coalescent">
  <model><constantSize idref="constant"/></model><populationTree><treeModel idref="tree"/></populationTree>
</coalescentLikelihood>
<strictClockBranchRates id="clock">
  <rate><parameter id="clock.rate" value="0.005" lower="0"/></rate>
</strictClockBranchRates>
<HKYModel id="hky">
  <frequencies><frequencyModel dataType="nucleotide">
    <frequencies><parameter value="0.25 0.25 0.25 0.25"/></frequencies>
  </frequencyModel></frequencies>
  <kappa><parameter value="4"/></kappa>
</HKYModel>
<siteModel id="sites"><substitutionModel><HKYModel idref="hky"/></substitutionModel></siteModel>
<treeDataLikelihood id="sequences" useAmbiguities="false">
  <partition><patterns idref="patterns"/><siteModel idref="sites"/></partition>
  <treeModel idref="tree"/><strictClockBranchRates idref="clock"/>
</treeDataLikelihood>
<operators id="operators" optimizationSchedule="log">
  <scaleOperator scaleFactor="0.75" weight="3"><parameter idref="clock.rate"/></scaleOperator>
  <upDownOperator scaleFactor="0.75" weight="3">
    <up><parameter idref="all"/></up><down><parameter idref="clock.rate"/></down>
  </upDownOperator>
  <scaleOperator scaleFactor="0.75" weight="3"><parameter idref="tree.height"/></scaleOperator>
  <uniformOperator weight="30"><parameter idref="inner"/></uniformOperator>
  <scaleOperator scaleFactor="0.75" weight="3"><parameter idref="tree.population_size"/></scaleOperator>
</operators>
<mcmc id="mcmc" chainLength="{steps}" autoOptimize="true">
  <joint id="joint">
    <prior>{priors}<coalescentLikelihood idref="coalescent"/></prior>
    <likelihood><treeDataLikelihood idref="sequences"/></likelihood>
  </joint>
  <operators idref="operators"/>
  <log logEvery="100" fileName="beast.log">
    <parameter idref="clock.rate"/><parameter idref="tree.population_size"/>
    <parameter idref="tree.height"/><treeLengthStatistic idref="tree.length"/>
  </log>
</mcmc>
</beast>
"""


def beast_xml(alignment: Path, tree: Tree, priors: Mapping[str, tuple[float, float]], steps: int) -> str:
    """With the usual operators less those on the topology. A prior is a lognormal's log mean and s.d."""
    taxa = (
        f'<taxon id="{name}"><date value="{depth!r}" direction="forwards" units="years"/></taxon>'
        for name, depth in zip(tree.names, tree.depths().tolist(), strict=False)
    )
    sequences = (
        f'<sequence><taxon idref="{name}"/>{sequence.decode()}</sequence>'
        for name, sequence in read_alignment(alignment).sequences()
    )
    densities = (
        f'<logNormalPrior mu="{mean}" sigma="{sd}" offset="0"><parameter idref="{name}"/></logNormalPrior>'
        for name, (mean, sd) in priors.items()
    )
    parts = {"taxa": taxa, "sequences": sequences, "priors": densities}
    return TEMPLATE.format(
        newick=format_newick(tree), steps=steps, **{k: "\n".join(v) for k, v in parts.items()}
    )
